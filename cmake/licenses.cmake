# Copies to <build>/licenses the licence of each dependency that is linked into a binary, from the
# copy that was built against. NOTICE lists the dependencies of each binary.
set(licenses_dir "${PROJECT_BINARY_DIR}/licenses")
file(MAKE_DIRECTORY "${licenses_dir}")

# Copies the first file that matches one of the patterns.
function(treadle_copy_license name)
  foreach(pattern IN LISTS ARGN)
    file(GLOB found LIST_DIRECTORIES false "${pattern}")
    if(found)
      list(GET found 0 first)
      file(COPY_FILE "${first}" "${licenses_dir}/${name}.txt" ONLY_IF_DIFFERENT)
      return()
    endif()
  endforeach()
  message(STATUS "The licence of ${name} was not found: add it to any package that you distribute")
endfunction()

# A library was either fetched, or installed by a system that keeps licences as Debian, as Fedora
# and Arch, or as Homebrew does.
function(treadle_copy_library_license name debian_package)
  string(TOLOWER ${name} lower)
  FetchContent_GetProperties(${name} SOURCE_DIR source)
  set(patterns "")
  if(source)
    list(APPEND patterns "${source}/LICENSE*")
  endif()
  foreach(prefix IN LISTS CMAKE_PREFIX_PATH CMAKE_SYSTEM_PREFIX_PATH)
    foreach(package ${lower} ${ARGN})
      list(APPEND patterns "${prefix}/share/licenses/${package}*/*" "${prefix}/opt/${package}/LICENSE*")
    endforeach()
    list(APPEND patterns "${prefix}/share/doc/${debian_package}/copyright")
  endforeach()
  treadle_copy_license(${name} ${patterns})
endfunction()

treadle_copy_library_license(fmt libfmt-dev)
treadle_copy_library_license(nlohmann_json nlohmann-json3-dev nlohmann-json json-devel)
treadle_copy_library_license(xxhash libxxhash-dev)
treadle_copy_library_license(minizip libminizip-dev)
if(TREADLE_TOOLS)
  treadle_copy_library_license(CLI11 libcli11-dev)
endif()
if(TREADLE_PYTHON)
  treadle_copy_license(nanobind "${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE")
endif()
# wgpu-native comes with no licence file. It and most of its crates may be taken under this one.
treadle_copy_license(Apache-2.0 /usr/share/common-licenses/Apache-2.0 /usr/share/licenses/spdx/Apache-2.0.txt)
