# Assembles an importable package, stubs included, in <build>/python/treadle.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind 3.1 CONFIG REQUIRED)
include(../cmake/dlpack.cmake)

set(package "${CMAKE_CURRENT_BINARY_DIR}/treadle")

file(GLOB binding_sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${binding_sources})
target_compile_options(nanobind-static PRIVATE -w) # third-party code
target_link_libraries(_core PRIVATE treadle treadle_dlpack)
target_compile_definitions(_core PRIVATE TREADLE_VERSION="${PROJECT_VERSION}")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "$<1:${package}>")

file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" treadle/*.py)
foreach(source IN LISTS python_sources)
  set(copy "${CMAKE_CURRENT_BINARY_DIR}/${source}")
  add_custom_command(OUTPUT "${copy}" DEPENDS "${source}"
    COMMAND "${CMAKE_COMMAND}" -E copy "${CMAKE_CURRENT_SOURCE_DIR}/${source}" "${copy}")
  list(APPEND copies "${copy}")
endforeach()

nanobind_add_stub(python_package MODULE treadle._core RECURSIVE
  PYTHON_PATH "${CMAKE_CURRENT_BINARY_DIR}" DEPENDS _core ${copies}
  OUTPUT_PATH "${package}" MARKER_FILE "${package}/py.typed")
