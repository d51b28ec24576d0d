"""The way of one build from its plan to the index, and of one artifact through `verify`."""
