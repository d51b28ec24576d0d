# A sample of llama.cpp's HIP backend: one of its HIP files in each STRIDE, or ONLY one of those.
# ggml/ is put beside this file.
cmake_minimum_required(VERSION 3.21)
project(backend VERSION 1.0 LANGUAGES C CXX)

set(BUILD_SHARED_LIBS ON)
set(GGML_HIP ON CACHE BOOL "")
foreach(switch GGML_CPU GGML_NATIVE GGML_CCACHE GGML_OPENMP)
  set(${switch} OFF CACHE BOOL "")
endforeach()
enable_language(HIP)
add_subdirectory(ggml)

get_target_property(sources ggml-hip SOURCES)
list(FILTER sources INCLUDE REGEX "\\.cu$")
list(LENGTH sources count)
foreach(place RANGE ${STRIDE} ${count} ${STRIDE})
  math(EXPR place "${place} - 1")
  list(GET sources ${place} source)
  list(APPEND sample ${source})
endforeach()
list(FILTER sample INCLUDE REGEX "${ONLY}.*")
set_property(TARGET ggml-hip PROPERTY SOURCES ${sample})

# ggml's plain C and C++ is a small part of the whole backend, and would be a large one of a sample.
file(WRITE ${CMAKE_BINARY_DIR}/empty.c "int ggml_left_out;\n")
set_property(TARGET ggml ggml-base PROPERTY SOURCES ${CMAKE_BINARY_DIR}/empty.c)
