# Each dependency is taken from the system if it is installed, and fetched if not. None of them
# appears in a public header.
include(FetchContent)
include("${CMAKE_CURRENT_LIST_DIR}/wgpu.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/minizip.cmake")
find_package(Threads REQUIRED)

function(treadle_require name repository tag)
  if(TARGET ${name}::${name}) # the enclosing project has its own
    return()
  endif()
  # A fetched dependency is linked statically into libtreadle.
  set(BUILD_SHARED_LIBS OFF)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
  FetchContent_Declare(${name} GIT_REPOSITORY "https://github.com/${repository}.git" GIT_TAG ${tag}
    GIT_SHALLOW TRUE SYSTEM ${ARGN})
  FetchContent_MakeAvailable(${name})
endfunction()

treadle_require(fmt fmtlib/fmt 12.2.0 FIND_PACKAGE_ARGS 9)
treadle_require(nlohmann_json nlohmann/json v3.12.0 FIND_PACKAGE_ARGS 3)
if(TREADLE_TOOLS OR TREADLE_EXAMPLES)
  treadle_require(CLI11 CLIUtils/CLI11 v2.7.2 FIND_PACKAGE_ARGS 2)
endif()

# One header, which comes with no CMake package.
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  treadle_require(xxhash Cyan4973/xxHash v0.8.3)
  FetchContent_GetProperties(xxhash SOURCE_DIR XXHASH_INCLUDE_DIR)
endif()
