# Builds the tutorial's main.cpp with Treadle fetched from the git URL in REPOSITORY, at COMMIT.
cmake_minimum_required(VERSION 4.4)
project(app LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(treadle GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
FetchContent_MakeAvailable(treadle)

add_executable(app main.cpp)
target_link_libraries(app PRIVATE treadle::treadle)

get_directory_property(targets DIRECTORY ${treadle_SOURCE_DIR} BUILDSYSTEM_TARGETS)
get_target_property(options app COMPILE_OPTIONS)
if(NOT targets STREQUAL treadle OR TARGET treadle_cli OR TARGET train_mlp OR TARGET treadle_tests
   OR options OR CMAKE_BUILD_TYPE OR CMAKE_CXX_STANDARD)
  message(FATAL_ERROR "Treadle added targets other than its library, or changed build settings")
endif()
