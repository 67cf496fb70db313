# Puts the files of web/, and the OpenAPI document, into the server.
# Included, it adds a build step, which runs this same file as a script.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  file(GLOB page_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/web/*.html ${PROJECT_SOURCE_DIR}/web/*.css
    ${PROJECT_SOURCE_DIR}/web/*.js ${PROJECT_SOURCE_DIR}/web/*.svg)
  list(FILTER page_files EXCLUDE REGEX "/\\.[^/]*$")  # editors' lock files
  if(NOT page_files)
    message(FATAL_ERROR "${PROJECT_SOURCE_DIR}/web, the chat page, is missing; build from a whole copy of the source")
  endif()
  list(APPEND page_files ${CMAKE_CURRENT_LIST_DIR}/openapi.json)
  set(page_table ${CMAKE_CURRENT_BINARY_DIR}/page/page_files.inc)
  add_custom_command(OUTPUT ${page_table}
    COMMAND ${CMAKE_COMMAND} "-DFILES=${page_files}" -DOUTPUT=${page_table} -P ${CMAKE_CURRENT_LIST_FILE}
    DEPENDS ${page_files} ${CMAKE_CURRENT_LIST_FILE}
    COMMENT "Embedding the chat page" VERBATIM)
  target_sources(tetrad_server PRIVATE ${page_table})
  set_property(SOURCE server/page.cpp APPEND PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/page)
  return()
endif()

set(type.html "text/html; charset=utf-8")
set(type.css "text/css; charset=utf-8")
set(type.js "text/javascript; charset=utf-8")
set(type.json "application/json")
set(type.svg "image/svg+xml")

set(table "")
foreach(source IN LISTS FILES)
  get_filename_component(name "${source}" NAME)
  get_filename_component(extension "${source}" LAST_EXT)
  set(path "/web/${name}")
  if(name STREQUAL "index.html")
    set(path "/")
  elseif(name STREQUAL "openapi.json")
    set(path "/${name}")
  endif()
  file(SIZE "${source}" size)
  file(READ "${source}" bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND table "{\"${path}\", \"${type${extension}}\", {\"${bytes}\", ${size}}},\n")
endforeach()
file(WRITE "${OUTPUT}" "${table}")
