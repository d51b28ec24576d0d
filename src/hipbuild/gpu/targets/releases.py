"""Map ROCm versions to HIP versions."""

# From ROCm 10 on, HIP is versioned separately.
_HIP_MAJOR_OF_ROCM = {10: 7}


def hip_major_of(rocm_major: int) -> int:
    """Return the major version of the HIP that a major release of ROCm ships."""
    return _HIP_MAJOR_OF_ROCM.get(rocm_major, rocm_major)
