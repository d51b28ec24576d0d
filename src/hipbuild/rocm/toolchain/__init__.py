"""Find, test and install ROCm toolchains. All knowledge of ROCm's layouts is in this package."""
