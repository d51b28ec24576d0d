"""The build path, from a request to a published artifact. Start reading at `build.py`."""
