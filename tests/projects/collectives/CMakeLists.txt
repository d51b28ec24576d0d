cmake_minimum_required(VERSION 3.16)
set(CMAKE_TOOLCHAIN_FILE ${CMAKE_CURRENT_LIST_DIR}/compiler.cmake)
project(collectives LANGUAGES CXX)

if(NOT CMAKE_CXX_COMPILER MATCHES "clang\\+\\+$" OR NOT EXPLICIT_ROCM_VERSION MATCHES "^[0-9]+\\.[0-9]+\\.[0-9]+$")
  message(FATAL_ERROR "It needs ROCm's clang++, and ROCm's version")
endif()

find_package(ROCmCMakeBuildTools CONFIG REQUIRED)
include(ROCMCheckTargetIds)
rocm_check_target_ids(accepted TARGETS ${GPU_TARGETS})
list(REMOVE_ITEM accepted gfx1201)
set(GPU_TARGETS ${accepted})

find_package(RCCL CONFIG REQUIRED)
add_subdirectory(src)

include(ROCMSetupVersion)
rocm_setup_version(VERSION "2.14.1")
