"""Show the unchanged HIP and HSA runtimes a GPU that is not there. No kernel runs on it."""
