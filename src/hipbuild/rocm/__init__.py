"""ROCm toolchains and runtimes, torch, the Python interpreter, and their known errors."""
