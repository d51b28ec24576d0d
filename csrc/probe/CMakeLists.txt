cmake_minimum_required(VERSION 3.21)
project(hip_probe LANGUAGES CXX HIP)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_HIP_STANDARD 17)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# Both g++ and clang compile files here, and their LTO formats are incompatible.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
pybind11_add_module(_native src/module.cpp src/known_answers.hip src/cuda_layer.hip src/gemm.cpp
                    src/runtime.cpp)
# The recipe fetches the CUDA compatibility layer from the directory beside this one.
target_include_directories(_native PRIVATE .fetched/cuda_compat/include)
# These files have no kernels, but need HIP's headers.
set_source_files_properties(src/gemm.cpp src/runtime.cpp PROPERTIES LANGUAGE HIP)
target_link_libraries(_native PRIVATE ${CMAKE_DL_LIBS})

install(TARGETS _native DESTINATION hip_probe)
