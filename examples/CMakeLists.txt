find_package(ZLIB REQUIRED)

# These parse the command line and enqueue work. Optimizing CLI11 would triple their compile time.
set_source_files_properties(resnet.cpp training.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_library(example_support STATIC idx.cpp training.cpp)
target_link_libraries(example_support PUBLIC treadle::treadle PRIVATE fmt::fmt CLI11::CLI11 ZLIB::ZLIB)

foreach(example custom_kernel k_means train_mlp train_cnn)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE example_support)
endforeach()

find_package(CURL QUIET)
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb)
if(CURL_FOUND AND STB_INCLUDE_DIR)
  add_executable(resnet resnet.cpp hub.cpp image.cpp)
  target_include_directories(resnet SYSTEM PRIVATE ${STB_INCLUDE_DIR})
  target_link_libraries(resnet PRIVATE treadle::treadle fmt::fmt CLI11::CLI11 CURL::libcurl
                                       nlohmann_json::nlohmann_json)
else()
  message(STATUS "The resnet example is skipped: it needs libcurl and stb_image.h")
endif()
