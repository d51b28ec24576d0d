# Since this comes before project(), CMake's own start value of the flags is hidden.
string(APPEND CMAKE_CXX_FLAGS " -pthread")

cmake_minimum_required(VERSION 3.16)
project(collectives VERSION 2.12.10 LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 14)

find_package(ROCM CONFIG REQUIRED)
find_package(RCCL CONFIG REQUIRED)
if(NOT NO_MPI)
  set(USE_MPI ON)
endif()
add_subdirectory(src)
