"""The commands other than builds, such as `use`, `install`, `doctor` and `verify`."""
