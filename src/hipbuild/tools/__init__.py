"""The commands that surround a build, such as `use`, `install`, `doctor` and `verify`."""
