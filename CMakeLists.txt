cmake_minimum_required(VERSION 3.21)

# Nothing is compiled here, so hipbuild installs with no compiler and no ROCm.
# csrc/ is shipped as source: the hip-probe recipe builds it for the user's targets.
project(hipbuild LANGUAGES NONE)

# An editable install reads these directories from the checkout, where they cannot go stale.
if(NOT SKBUILD_STATE STREQUAL "editable")
  install(
    DIRECTORY recipes patches csrc
    DESTINATION hipbuild
    PATTERN "__pycache__" EXCLUDE
    PATTERN "build" EXCLUDE)
endif()
