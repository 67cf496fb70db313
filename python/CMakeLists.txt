# The package is put together in the build folder, for the tests, and installed into a wheel.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE native/module.cpp)
target_link_libraries(_native PRIVATE tetrad_library)
target_compile_options(nanobind-static PRIVATE -w)
if(NOT APPLE)
  target_link_options(_native PRIVATE LINKER:--exclude-libs=ALL)
endif()
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY tetrad)

if(SKBUILD)
  install(TARGETS _native DESTINATION tetrad)
  install(TARGETS tetrad DESTINATION tetrad/bin)
else()
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} tetrad/*.py tetrad/ray/*.py)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/tetrad/bin ${CMAKE_CURRENT_BINARY_DIR}/tetrad/ray)
  foreach(source ${sources})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${CMAKE_CURRENT_BINARY_DIR}/${source} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/tetrad ${CMAKE_CURRENT_BINARY_DIR}/tetrad/bin/tetrad SYMBOLIC)
endif()
