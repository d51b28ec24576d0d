# CMake reads CXXFLAGS and similar variables only if the matching CMAKE_*_FLAGS is not set yet. So a
# project that sets it before project() would lose the recipe's and hipbuild's flags. project()
# includes this file first, to restore them.

# Prepend `flags` to the variable `name`, unless it already contains them.
function(_hipbuild_add name flags)
  string(FIND "${${name}}" "${flags}" found)
  if(found EQUAL -1)
    set(${name} "${flags} ${${name}}" PARENT_SCOPE)
  endif()
endfunction()

# Give the flag variable `name` what it would have had from -D and from the variable `environment`.
function(_hipbuild_keep_flags name environment)
  if(DEFINED CACHE{${name}})
    set(cached "$CACHE{${name}}")
    _hipbuild_add(cached "$CACHE{${name}_INIT}")
    _hipbuild_add(cached "$ENV{${environment}}")
    set_property(CACHE ${name} PROPERTY VALUE "${cached}")
  endif()
  if(DEFINED ${name} AND NOT "${${name}}" STREQUAL "$CACHE{${name}}")
    set(value "${${name}}")
    _hipbuild_add(value "$CACHE{${name}}")
    _hipbuild_add(value "$CACHE{${name}_INIT}")
    _hipbuild_add(value "$ENV{${environment}}")
    set(${name} "${value}" PARENT_SCOPE)
  endif()
endfunction()

_hipbuild_keep_flags(CMAKE_C_FLAGS CFLAGS)
_hipbuild_keep_flags(CMAKE_CXX_FLAGS CXXFLAGS)
_hipbuild_keep_flags(CMAKE_HIP_FLAGS HIPFLAGS)
_hipbuild_keep_flags(CMAKE_EXE_LINKER_FLAGS LDFLAGS)
_hipbuild_keep_flags(CMAKE_MODULE_LINKER_FLAGS LDFLAGS)
_hipbuild_keep_flags(CMAKE_SHARED_LINKER_FLAGS LDFLAGS)

set(_hipbuild_hip_flags "$ENV{HIPFLAGS}")
if(DEFINED CACHE{CMAKE_HIP_FLAGS})
  set(_hipbuild_hip_flags "$CACHE{CMAKE_HIP_FLAGS}")
endif()

# Many projects enable HIP long after project(), and set its flags in between.
function(_hipbuild_on_hip_flags name access)
  if(access MATCHES "MODIFIED")
    set(value "${CMAKE_HIP_FLAGS}")
    _hipbuild_add(value "${_hipbuild_hip_flags}")
    set(CMAKE_HIP_FLAGS "${value}" PARENT_SCOPE)
  endif()
endfunction()
variable_watch(CMAKE_HIP_FLAGS _hipbuild_on_hip_flags)
