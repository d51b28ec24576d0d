cmake_minimum_required(VERSION 3.21)
project(hip_probe LANGUAGES CXX HIP)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_HIP_STANDARD 17)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# NO_EXTRAS leaves out link-time optimization: the host's ld cannot load LLVM's plugin.
pybind11_add_module(_native NO_EXTRAS src/module.cpp src/probe.hip)

install(TARGETS _native DESTINATION hip_probe)
