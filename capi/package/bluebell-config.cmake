# Gives the targets bluebell::shared and bluebell::static, and the function bluebell_layouts.
if(TARGET bluebell::shared)
  return()
endif()
get_filename_component(_bluebell_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(bluebell::shared SHARED IMPORTED)
set_target_properties(bluebell::shared PROPERTIES
  IMPORTED_LOCATION "${_bluebell_prefix}/lib/@SONAME@"
  IMPORTED_SONAME "@SONAME@"
  INTERFACE_INCLUDE_DIRECTORIES "${_bluebell_prefix}/include")

add_library(bluebell::static STATIC IMPORTED)
set_target_properties(bluebell::static PROPERTIES
  IMPORTED_LOCATION "${_bluebell_prefix}/lib/libbluebell.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_bluebell_prefix}/include")
target_link_libraries(bluebell::static INTERFACE @SYSTEM_LIBRARIES@)

add_executable(bluebell::tool IMPORTED)
set_target_properties(bluebell::tool PROPERTIES IMPORTED_LOCATION "${_bluebell_prefix}/bin/bluebell")

# bluebell_layouts(TARGET NAME FILE): lets TARGET include NAME.h, which is written from the declarations in FILE.
function(bluebell_layouts target name file)
  get_filename_component(file "${file}" ABSOLUTE)
  set(directory "${CMAKE_CURRENT_BINARY_DIR}/${target}_layouts")
  file(MAKE_DIRECTORY "${directory}")
  add_custom_command(OUTPUT "${directory}/${name}.h"
    COMMAND bluebell::tool header "${file}" --name "${name}" --output "${directory}/${name}.h"
    DEPENDS "${file}" bluebell::tool VERBATIM)
  target_sources(${target} PRIVATE "${directory}/${name}.h")
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${directory}>")
endfunction()
