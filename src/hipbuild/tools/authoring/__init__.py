"""For those who write recipes: draft one, see and try it, and go on from a failed build."""
