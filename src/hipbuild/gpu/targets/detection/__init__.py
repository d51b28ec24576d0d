"""Find the GPUs in this machine, and what the runtime will take them for."""
