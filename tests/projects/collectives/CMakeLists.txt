cmake_minimum_required(VERSION 3.16)
project(collectives VERSION 2.14.1 LANGUAGES CXX)

if(NOT CMAKE_CXX_COMPILER MATCHES "clang\\+\\+$" OR NOT EXPLICIT_ROCM_VERSION MATCHES "^[0-9]+\\.[0-9]+\\.[0-9]+$")
  message(FATAL_ERROR "It needs ROCm's clang++, and ROCm's version")
endif()

find_package(ROCmCMakeBuildTools CONFIG REQUIRED)
include(ROCMCheckTargetIds)
rocm_check_target_ids(accepted TARGETS ${GPU_TARGETS})
list(REMOVE_ITEM accepted gfx1201)
set(GPU_TARGETS ${accepted})

find_package(RCCL CONFIG REQUIRED)
find_program(hipify hipify-perl REQUIRED)
add_custom_command(
  OUTPUT perf.cu.cpp
  COMMAND ${hipify} -quiet-warnings ${PROJECT_SOURCE_DIR}/src/perf.cu -o perf.cu.cpp)
add_library(perf OBJECT perf.cu.cpp)
target_link_libraries(perf roc::rccl hip::device)

if(PROJECT_VERSION VERSION_LESS 2.14)
  target_compile_definitions(perf PRIVATE OLD_NAMES)
  if(NOT NO_MPI)
    set(USE_MPI ON)
  endif()
endif()
if(USE_MPI)
  find_package(MPI REQUIRED)
  target_compile_definitions(perf PRIVATE WITH_MPI)
  target_link_libraries(perf MPI::MPI_CXX)
endif()

foreach(name all_reduce broadcast)
  add_executable(${name}_perf)
  target_link_libraries(${name}_perf PRIVATE perf)
  target_link_options(${name}_perf PRIVATE "LINKER:-rpath,::")
endforeach()
