"""How the releases of ROCm and of HIP relate."""

# From ROCm 10 on, HIP keeps a number of its own.
_HIP_MAJOR_OF_ROCM = {10: 7}


def hip_major_of(rocm_major: int) -> int:
    """Return the major version of the HIP that a major release of ROCm ships."""
    return _HIP_MAJOR_OF_ROCM.get(rocm_major, rocm_major)
