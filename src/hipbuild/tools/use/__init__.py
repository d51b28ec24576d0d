"""`hipbuild use`: add wheels from the wheelhouse, and a ROCm torch, to a user's project.

Start at `driver.py`, which makes the decisions for any `UserProject`. The writers in `uv/` and
`pip/` implement that class for their file formats.
"""
