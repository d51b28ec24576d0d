"""The launcher's part of the CUDA compatibility layer. The headers are in csrc/cuda_compat."""
