cmake_minimum_required(VERSION 3.21)
project(tiny LANGUAGES NONE)

# Two ways in which real projects go wrong and still exit 0.
option(TINY_HIP "Off by default, which gives a library for the CPU" OFF)
set(TINY_ARCHS gfx906 CACHE STRING "Replaces whatever CMAKE_HIP_ARCHITECTURES says")

if(TINY_HIP)
  set(CMAKE_HIP_ARCHITECTURES ${TINY_ARCHS})
  enable_language(HIP)
  add_library(kernel SHARED kernel.hip)
else()
  enable_language(CXX)
  add_library(kernel SHARED cpu.cpp)
endif()

set_target_properties(kernel PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/tiny")
