"""Choose the ROCm components that every build against torch needs."""

from hipbuild.rocm.toolchain.candidate import Candidate

# No extension compiles without these, since torch's most basic GPU headers include them.
_ESSENTIAL = ("hipblas", "hipblaslt", "hipsolver", "hipsparse", "rocthrust")
# The headers and CMake packages of every library that torch's headers or CMake files refer to.
_EVERYTHING_ELSE = "torch-deps"


def components_for_torch(rocm: Candidate, *, offline: bool) -> list[str]:
    """Return the ROCm components to add to the requirements of a build against torch.

    Normally this is everything that torch's headers and CMake files refer to. If the toolchain
    cannot get all of that, because it is read-only or there is no network, only the few components
    that every extension needs are returned. Most extensions need no more.
    """
    is_ready = not rocm.download_size(_ESSENTIAL)
    cannot_download = offline and is_ready and rocm.download_size([_EVERYTHING_ELSE])
    if cannot_download or rocm.unavailable_components([_EVERYTHING_ELSE]):
        return list(_ESSENTIAL)
    return [*_ESSENTIAL, _EVERYTHING_ELSE]
