"""Downloads and Python package indexes, reached as the user's own tools would reach them."""
