cmake_minimum_required(VERSION 3.22)
project(quantlike LANGUAGES CXX)

file(STRINGS bitsandbytes/__init__.py own_version REGEX "__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+" own_version "${own_version}")

add_library(native SHARED csrc/interface.cpp)
set(flavour cpu)

if(COMPUTE_BACKEND STREQUAL "hip")
  set(CMAKE_HIP_ARCHITECTURES gfx942 gfx1100)
  if(BNB_ROCM_ARCH)
    set(CMAKE_HIP_ARCHITECTURES ${BNB_ROCM_ARCH})
  endif()
  enable_language(HIP)

  execute_process(COMMAND hipconfig --version OUTPUT_VARIABLE answer COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE "^([0-9]+)\\.([0-9]+).*" "rocm\\1\\2" flavour "${answer}")
  set(packages hipblas hipblaslt hiprand)
  if(own_version VERSION_LESS 0.50)
    list(APPEND packages hipsparse)
  elseif(ROCM_VERSION)
    set(flavour "rocm${ROCM_VERSION}")
  endif()

  foreach(package IN LISTS packages)
    find_package(${package} REQUIRED PATHS "$ENV{ROCM_PATH}" NO_DEFAULT_PATH)
  endforeach()
  foreach(runtime hip::host hip-lang::host)
    set_property(TARGET ${runtime} PROPERTY INTERFACE_LINK_LIBRARIES)
  endforeach()
  unset(CMAKE_HIP_IMPLICIT_LINK_LIBRARIES)

  target_sources(native PRIVATE csrc/kernels.cu)
  set_property(SOURCE csrc/kernels.cu PROPERTY LANGUAGE HIP)
  target_compile_definitions(native PRIVATE WITH_HIP __HIP_PLATFORM_AMD__)
  if(own_version VERSION_EQUAL 0.49)
    target_compile_definitions(native PRIVATE DROPS_SMALL_BLOCKS=1)
  elseif(own_version VERSION_GREATER 0.50)
    target_compile_definitions(native PRIVATE HAS_MATRIX_KERNELS=1)
  endif()
  target_link_libraries(native PRIVATE roc::hipblas roc::hipblaslt hip::hiprand)
  set_target_properties(
    native PROPERTIES LINKER_LANGUAGE CXX HIP_ARCHITECTURES "${CMAKE_HIP_ARCHITECTURES}")
endif()

set_target_properties(
  native PROPERTIES OUTPUT_NAME "bitsandbytes_${flavour}"
                    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/bitsandbytes")
