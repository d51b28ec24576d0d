"""`hipbuild use`: point a uv project at wheels of the wheelhouse, and at a ROCm torch."""

from hipbuild.consume.project.use import Use, Used, UseRequest, use

__all__ = ["Use", "UseRequest", "Used", "use"]
