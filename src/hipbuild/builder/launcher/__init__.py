"""The compiler launcher: it compiles each pass of a HIP file by itself, and caches each.

It starts once for every compile, in a Python without site-packages. So it imports only the
standard library, and little of that."""
