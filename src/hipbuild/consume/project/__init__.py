"""`hipbuild use`: point a uv project at wheels of the wheelhouse, and at a ROCm torch."""

from hipbuild.consume.project.lock import Locked, ProjectUv, cuda_builds
from hipbuild.consume.project.pyproject import Pyproject
from hipbuild.consume.project.site_torch import CARRIER
from hipbuild.consume.project.torch_names import among, pytorch_index
from hipbuild.consume.project.use import Use, Used, UseRequest, use

__all__ = [
    "CARRIER",
    "Locked",
    "ProjectUv",
    "Pyproject",
    "Use",
    "UseRequest",
    "Used",
    "among",
    "cuda_builds",
    "pytorch_index",
    "use",
]
