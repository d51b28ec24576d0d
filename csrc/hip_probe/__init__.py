"""Lists the GPUs that HIP sees, and runs a kernel on them."""

from hip_probe._native import Device, HipError, devices, runtime_version, saxpy

__all__ = ["Device", "HipError", "devices", "runtime_version", "saxpy"]
