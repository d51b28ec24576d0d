"""Lists the GPUs that HIP sees, and runs kernels with known answers on them."""

from hip_probe._native import Device, HipError, devices, runtime_version, saxpy

__all__ = ["Device", "HipError", "devices", "runtime_version", "saxpy"]
