"""The launcher's part of the CUDA compatibility layer. The headers are in csrc/cuda_compat."""

DIRECTORY = "tools/cuda-compat"
"""Where a workspace has its copy of the layer, if the build uses it."""
