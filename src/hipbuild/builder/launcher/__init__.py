"""The compiler launcher, which compiles and caches each pass of a HIP file separately.

A pass is one run of the compiler: for one GPU target, for the host side of a HIP file, or for a
plain C or C++ file. Start reading at `main.py`, then `split.py` and `passes.py`.

The launcher starts once for every compile, in a Python without site-packages. It may import only
the standard library, and should import little of it.
"""
