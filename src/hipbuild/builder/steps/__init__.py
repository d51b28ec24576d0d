"""The steps of a build (CMake, make, the build backend), and the environment that they run in."""
