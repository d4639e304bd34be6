# Defines the target treadle_minizip, the zip reader for .npz files. It is the system's, linked
# statically where possible, or else it is built from zlib's contrib/minizip.
find_package(ZLIB REQUIRED)
find_path(MINIZIP_INCLUDE_DIR minizip/unzip.h)
find_library(MINIZIP_LIBRARY NAMES libminizip.a minizip)

if(MINIZIP_INCLUDE_DIR AND MINIZIP_LIBRARY)
  add_library(treadle_minizip INTERFACE)
  target_include_directories(treadle_minizip SYSTEM INTERFACE "${MINIZIP_INCLUDE_DIR}")
  target_link_libraries(treadle_minizip INTERFACE "${MINIZIP_LIBRARY}" ZLIB::ZLIB)
  # Keeps its symbols from interposing on a copy in the host program.
  target_link_options(treadle_minizip INTERFACE "$<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,libminizip.a>")
else()
  include(FetchContent)
  enable_language(C)
  # SOURCE_SUBDIR has no CMakeLists.txt, so that zlib's own targets are not added.
  FetchContent_Declare(minizip GIT_REPOSITORY https://github.com/madler/zlib.git GIT_TAG v1.4
    GIT_SHALLOW TRUE SOURCE_SUBDIR doc)
  FetchContent_MakeAvailable(minizip)
  set(minizip_dir "${minizip_SOURCE_DIR}/contrib/minizip")
  add_library(treadle_minizip STATIC "${minizip_dir}/ioapi.c" "${minizip_dir}/unzip.c")
  set_target_properties(treadle_minizip PROPERTIES
    POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden COMPILE_WARNING_AS_ERROR OFF)
  target_include_directories(treadle_minizip SYSTEM PUBLIC "${minizip_SOURCE_DIR}/contrib")
  target_link_libraries(treadle_minizip PUBLIC ZLIB::ZLIB)
endif()
