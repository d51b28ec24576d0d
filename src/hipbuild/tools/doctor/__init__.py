"""`hipbuild doctor`: find out why a machine or project cannot use its GPU. It is read-only."""
