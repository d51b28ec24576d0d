"""`hipbuild use`: add wheels from the wheelhouse, and a ROCm torch, to a user's project.

Start at `driver.py`, which makes the decisions for any `UserProject`. The `uv/` and `pip/` packages
subclass `UserProject` for their file formats.

Throughout this package, a project's "ROCm part" is the extra, dependency group or platform that is
meant for AMD GPUs. In a simple project, that is the whole project.
"""
