"""Knowledge of torch: its layouts, its HIP version, its indexes and its related packages."""
