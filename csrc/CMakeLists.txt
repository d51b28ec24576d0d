cmake_minimum_required(VERSION 3.21)
project(hip_probe LANGUAGES CXX HIP)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_HIP_STANDARD 17)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# g++ and clang compile one file each, and their link-time formats do not mix.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
pybind11_add_module(_native src/module.cpp src/probe.hip)

install(TARGETS _native DESTINATION hip_probe)
