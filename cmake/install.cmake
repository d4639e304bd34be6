# `cmake --install` installs the C++ package, and its component "wheel" the Python one. Both come
# from the same build, and are relocatable.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
include("${CMAKE_CURRENT_LIST_DIR}/licenses.cmake")

set(origin "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/treadle")
set_target_properties(treadle PROPERTIES INSTALL_RPATH "${origin}")

install(TARGETS treadle EXPORT treadle INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(IMPORTED_RUNTIME_ARTIFACTS wgpu::native)
install(DIRECTORY include/treadle TYPE INCLUDE)
install(FILES LICENSE NOTICE TYPE DOC)
install(DIRECTORY "${licenses_dir}" TYPE DOC)
install(EXPORT treadle NAMESPACE treadle:: FILE treadleConfig.cmake DESTINATION "${package_dir}")
write_basic_package_version_file(treadleConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/treadleConfigVersion.cmake" DESTINATION "${package_dir}")

if(TREADLE_TOOLS)
  file(RELATIVE_PATH libraries "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set_target_properties(treadle_cli PROPERTIES INSTALL_RPATH "${origin};${origin}/${libraries}")
  install(TARGETS treadle_cli)
endif()

if(TREADLE_PYTHON AND TREADLE_TOOLS)
  # All binaries are installed in the package's directory.
  set(wheel DESTINATION treadle COMPONENT wheel EXCLUDE_FROM_ALL)
  set_target_properties(_core PROPERTIES INSTALL_RPATH "${origin}")
  # The directories in which NVIDIA's wheels install the libraries that are loaded at run time.
  foreach(directory cu13 cuda_nvrtc cublas cudnn)
    set_property(TARGET treadle APPEND PROPERTY INSTALL_RPATH "${origin}/../nvidia/${directory}/lib")
  endforeach()
  install(TARGETS _core treadle treadle_cli ${wheel})
  install(IMPORTED_RUNTIME_ARTIFACTS wgpu::native ${wheel})
  install(DIRECTORY "${licenses_dir}" ${wheel})
  get_target_property(fmt_type fmt::fmt TYPE)
  if(fmt_type STREQUAL SHARED_LIBRARY)
    install(PROGRAMS "$<TARGET_FILE:fmt::fmt>" RENAME "$<TARGET_SONAME_FILE_NAME:fmt::fmt>" ${wheel})
  endif()
  install(DIRECTORY "${PROJECT_BINARY_DIR}/python/treadle/" ${wheel} FILES_MATCHING
    PATTERN "*.pyi" PATTERN py.typed PATTERN __pycache__ EXCLUDE)
endif()
