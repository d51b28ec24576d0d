"""`hipbuild run` and `hipbuild virtual-gpu`: start a program with a compatible ROCm."""
