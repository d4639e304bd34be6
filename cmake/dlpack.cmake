# Defines the target treadle_dlpack, which provides <dlpack/dlpack.h> 1.x. The header is taken from
# DLPACK_ROOT, an installed apache-tvm-ffi or PyTorch, or the system. Otherwise it comes from the
# wheel of apache-tvm-ffi, which DLPack's authors publish.
include("${CMAKE_CURRENT_LIST_DIR}/wheel.cmake")
set(TREADLE_DLPACK_WHEEL "apache-tvm-ffi==0.1.16") # DLPack 1.4

# Debian 12 has DLPack 0.6, which lacks DLManagedTensorVersioned.
function(treadle_check_dlpack_version is_valid header)
  file(STRINGS "${header}" version REGEX "^#define DLPACK_MAJOR_VERSION 1$")
  if(NOT version)
    set(${is_valid} FALSE PARENT_SCOPE)
  endif()
endfunction()

set(dlpack_wheel_dir "${CMAKE_CURRENT_BINARY_DIR}/dlpack-wheel")
macro(find_dlpack)
  # Under pip the wheel is a build requirement, and its site-packages is in CMAKE_PREFIX_PATH.
  find_file(DLPACK_HEADER dlpack.h
    HINTS ${DLPACK_ROOT} $ENV{DLPACK_ROOT} "${dlpack_wheel_dir}" ${CMAKE_PREFIX_PATH} ${Python_SITEARCH}
    PATH_SUFFIXES dlpack include/dlpack tvm_ffi/include/dlpack torch/include/ATen
    VALIDATOR treadle_check_dlpack_version ${ARGN})
endmacro()

find_dlpack()
if(NOT DLPACK_HEADER)
  treadle_fetch_wheel("${TREADLE_DLPACK_WHEEL}" "${dlpack_wheel_dir}")
  find_dlpack(REQUIRED)
endif()

# A copy, so that the other headers in its directory stay off the include path.
configure_file("${DLPACK_HEADER}" "${CMAKE_CURRENT_BINARY_DIR}/include/dlpack/dlpack.h" COPYONLY)
add_library(treadle_dlpack INTERFACE)
target_include_directories(treadle_dlpack SYSTEM INTERFACE "${CMAKE_CURRENT_BINARY_DIR}/include")
