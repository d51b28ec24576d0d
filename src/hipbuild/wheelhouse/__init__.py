"""The wheelhouse: stored artifacts, their JSON records, and the generated index pages.

A wheelhouse has one package index for each ROCm release and GPU target, such as rocm7.2/gfx90a.
`status.py` defines the states that a build can have in an index.
"""
