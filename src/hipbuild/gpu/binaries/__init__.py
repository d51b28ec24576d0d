"""Readers for archives, ELF files, offload bundles and code objects. They need no ROCm."""
