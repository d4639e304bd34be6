# A separate project, since the parsers need no device and libFuzzer needs clang.
cmake_minimum_required(VERSION 4.4)
project(treadle_fuzz LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
include(../../cmake/minizip.cmake)

set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
add_compile_options(-O1 -g -D_GLIBCXX_ASSERTIONS ${sanitizers})
# GCC's libstdc++ may be newer than the system's.
add_link_options(${sanitizers} -static-libstdc++)
include_directories(../../include ../../src)
link_libraries(fmt::fmt nlohmann_json::nlohmann_json)

add_library(common OBJECT ../../src/base/shape.cpp ../../src/io/header.cpp
  ../../src/io/float8.cpp ../../src/io/npy.cpp)
add_executable(fuzz_npy npy.cpp)
target_link_libraries(fuzz_npy PRIVATE common)
foreach(format npz safetensors shard_index)
  add_executable(fuzz_${format} ${format}.cpp ../../src/io/${format}.cpp)
  target_link_libraries(fuzz_${format} PRIVATE common treadle_minizip)
endforeach()
