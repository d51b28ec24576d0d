"""Carry out a build here, in a container or on Slurm, behind one interface."""
