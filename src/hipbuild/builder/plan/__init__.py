"""Plan a build: choose its toolchain, resolve its recipe, and compute its build key."""
