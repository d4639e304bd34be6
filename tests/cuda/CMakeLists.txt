# Emulators of the CUDA driver and NVRTC. With this build directory in LD_LIBRARY_PATH, the CUDA
# backend runs on the CPU.
# Sanitizers are off: the driver switches stacks, and implements the kernels' ASan hooks itself.
add_compile_options(-fno-sanitize=all)

add_library(emulator_driver SHARED driver.cpp launches.cpp block.cpp memory.cpp ptx.cpp tensor_cores.cpp)
set_target_properties(emulator_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
# The fortified longjmp aborts on a stack switch.
target_compile_options(emulator_driver PRIVATE -U_FORTIFY_SOURCE -fno-semantic-interposition)
target_link_libraries(emulator_driver PRIVATE ${CMAKE_DL_LIBS})

# A hash of every source that affects a cubin, so that an edit invalidates the cubin cache.
foreach(file prelude.inc interface.h nvrtc.cpp translate.cpp)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(SHA1 revision "${revision}${text}")
endforeach()
string(SUBSTRING ${revision} 0 6 revision)

add_library(emulator_compiler SHARED nvrtc.cpp translate.cpp)
target_link_libraries(emulator_compiler PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(emulator_compiler PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13)
target_compile_definitions(emulator_compiler PRIVATE REVISION=0x1${revision}
  PRELUDE="${CMAKE_CURRENT_SOURCE_DIR}/prelude.inc" DRIVER="$<TARGET_FILE:emulator_driver>")
