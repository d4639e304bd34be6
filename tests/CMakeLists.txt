find_package(GTest REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(treadle_tests ${test_sources})
target_include_directories(treadle_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
# Only the accuracy test computes enough on the host to be worth optimizing.
target_compile_options(treadle_tests PRIVATE -O0)
set_source_files_properties(cpp/accuracy_test.cpp PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
target_precompile_headers(treadle_tests PRIVATE ../cmake/precompiled.h <gmock/gmock.h>)
target_link_libraries(treadle_tests PRIVATE treadle::treadle wgpu::native fmt::fmt GTest::gmock GTest::gtest_main)

# Without NVIDIA's headers, the ABI tests report themselves skipped.
find_path(CUDA_INCLUDE_DIR cudaTypedefs.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_INCLUDE_DIR)
  set_source_files_properties(cpp/nvidia_abi_test.cpp PROPERTIES COMPILE_OPTIONS "-idirafter;${CUDA_INCLUDE_DIR}")
endif()

add_subdirectory(cuda)
