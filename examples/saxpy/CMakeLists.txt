cmake_minimum_required(VERSION 3.21)
project(saxpy LANGUAGES HIP)

set(SAXPY_BLOCK_SIZE 256 CACHE STRING "Threads per block")

add_library(saxpy SHARED saxpy.hip)
target_compile_definitions(saxpy PRIVATE BLOCK_SIZE=${SAXPY_BLOCK_SIZE})

install(TARGETS saxpy DESTINATION saxpy)
