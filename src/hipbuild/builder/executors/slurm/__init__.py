"""Send jobs to Slurm, which does the scheduling, and follow them."""
