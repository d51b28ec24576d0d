"""`hipbuild use`: point a uv project at wheels of the wheelhouse, and at a ROCm torch."""
