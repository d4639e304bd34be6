add_executable(treadle_cli main.cpp commands.cpp kernels.cpp arithmetic_workloads.cpp memory_workloads.cpp)
set_target_properties(treadle_cli PROPERTIES OUTPUT_NAME treadle RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(treadle_cli PRIVATE treadle::treadle fmt::fmt CLI11::CLI11)
