"""Read a log of any size and origin, and name the failures in it."""
