"""Submit jobs to Slurm, and monitor them until they finish."""
