"""What hipbuild and the launcher both need to know about the CUDA compatibility layer."""

from typing import NamedTuple

DIRECTORY = "tools/cuda-compat"
"""The CUDA compatibility layer's path in a workspace. It exists only if the build uses it."""
WARNING = "wavefront"
"""The word that starts a line in the launcher's journal if the line is a wavefront warning."""


class Layer(NamedTuple):
    """The CUDA compatibility layer's settings for one build, written by `steps/cuda_layer.py`."""

    directory: str
    standard: int
    """The oldest C++ standard that torch's headers support, such as 20."""
    intrinsics: list[str]
    arithmetic: list[str]
    macros: dict[str, str]
    host_queries: list[tuple[str, int, str]]
    """The file, line and text of each place where the project asks a GPU for its wavefront size."""
    vouched: list[str]
    targets: list[str]
    """The build's GPU targets, used if a compile command specifies none."""
