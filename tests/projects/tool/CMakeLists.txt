cmake_minimum_required(VERSION 3.21)
project(tool VERSION 2.5 LANGUAGES CXX)

option(TOOL_USE_HIP "Off by default, which gives no device code" OFF)
set(TOOL_GPU_ARCHS gfx906 CACHE STRING "Replaces whatever CMAKE_HIP_ARCHITECTURES says")

add_library(work SHARED work.cpp)
set_target_properties(work PROPERTIES VERSION 2.5 SOVERSION 2)
if(TOOL_USE_HIP)
  set(CMAKE_HIP_ARCHITECTURES ${TOOL_GPU_ARCHS})
  enable_language(HIP)
  set_source_files_properties(work.cpp PROPERTIES LANGUAGE HIP)
  set_target_properties(work PROPERTIES HIP_ARCHITECTURES "${TOOL_GPU_ARCHS}")
endif()

add_executable(tool main.cpp)
target_link_libraries(tool PRIVATE work)
install(TARGETS tool work)
