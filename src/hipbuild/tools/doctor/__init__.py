"""`hipbuild doctor`: diagnose why a machine or project cannot use its GPU, changing nothing."""
