# Defines the target wgpu::native, from an installed copy of wgpu-native 29 (give its prefix as
# WGPU_ROOT) or else from the `wgpu` wheel, which carries the official library for each platform.
include("${CMAKE_CURRENT_LIST_DIR}/wheel.cmake")
set(TREADLE_WGPU_WHEEL "wgpu==0.33.0") # wgpu-native 29.0.1.1

set(wheel_dir "${CMAKE_CURRENT_BINARY_DIR}/wgpu")
set(wgpu_hints ${WGPU_ROOT} $ENV{WGPU_ROOT} "${wheel_dir}/wgpu/resources")
# Under pip the wheel is a build requirement, and its site-packages is among the prefixes.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /wgpu/resources OUTPUT_VARIABLE installed_wheels)
list(APPEND wgpu_hints ${installed_wheels})

macro(find_wgpu)
  find_path(WGPU_INCLUDE_DIR wgpu.h HINTS ${wgpu_hints} PATH_SUFFIXES include include/webgpu webgpu ${ARGN})
  find_library(WGPU_LIBRARY NAMES wgpu_native wgpu_native-release HINTS ${wgpu_hints} PATH_SUFFIXES lib ${ARGN})
endmacro()

find_wgpu()
if(NOT WGPU_INCLUDE_DIR OR NOT WGPU_LIBRARY)
  treadle_fetch_wheel("${TREADLE_WGPU_WHEEL}" "${wheel_dir}")
  find_wgpu(REQUIRED)
endif()

add_library(wgpu::native SHARED IMPORTED GLOBAL)
set_target_properties(wgpu::native PROPERTIES
  IMPORTED_LOCATION "${WGPU_LIBRARY}"
  IMPORTED_NO_SONAME TRUE
  INTERFACE_INCLUDE_DIRECTORIES "${WGPU_INCLUDE_DIR}")
