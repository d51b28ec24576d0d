"""The components of the managed ROCm that are added to every torch build."""

from hipbuild.rocm.toolchain.candidate import Candidate

# No extension compiles without these, since torch's most basic GPU headers include them.
_ESSENTIAL = ("hipblas", "hipblaslt", "hipsolver", "hipsparse", "rocthrust")
# The headers and CMake packages of every library that torch's headers or CMake files refer to.
_EVERYTHING_ELSE = "torch-deps"


def components_for_torch(rocm: Candidate, *, offline: bool) -> list[str]:
    """Return the components to add to the requirements of a torch build.

    Most extensions need only the essential ones. So a toolchain that has those is still used if
    it cannot be given the rest, because it is read-only or because there is no network.
    """
    is_ready = not rocm.download_size(_ESSENTIAL)
    cannot_download = offline and is_ready and rocm.download_size([_EVERYTHING_ELSE])
    if cannot_download or rocm.unavailable_components([_EVERYTHING_ELSE]):
        return list(_ESSENTIAL)
    return [*_ESSENTIAL, _EVERYTHING_ELSE]
