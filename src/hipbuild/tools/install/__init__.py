"""`hipbuild install`: put built programs into a prefix."""
