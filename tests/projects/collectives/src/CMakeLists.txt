find_program(hipify hipify-perl REQUIRED)
add_custom_command(
  OUTPUT perf.cu.cpp
  COMMAND ${hipify} -quiet-warnings ${PROJECT_SOURCE_DIR}/src/perf.cu -o perf.cu.cpp)
add_library(perf OBJECT perf.cu.cpp)
target_include_directories(perf PRIVATE .)
target_link_libraries(perf roc::rccl hip::device)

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
