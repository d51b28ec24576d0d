"""Executors run a build on this machine, in a container or on Slurm, with a common interface."""
