"""`hipbuild install`: install built programs into a prefix."""
