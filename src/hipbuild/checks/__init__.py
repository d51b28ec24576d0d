"""Judge an artifact: by reading it, by loading it, and on a GPU. Checks return their results."""
