"""The CUDA compatibility layer, which lets CUDA code that hipify leaves broken compile as HIP.

The layer's headers are in csrc/cuda_compat. This package chooses which of them each compile gets.
"""
