find_program(NPM npm REQUIRED)

# The page's libraries are installed into the build folder, and built into the binary with the page.
set(modules ${CMAKE_CURRENT_BINARY_DIR}/node_modules)
set(installed ${CMAKE_CURRENT_BINARY_DIR}/installed.stamp)
add_custom_command(
  OUTPUT ${installed}
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/package.json ${CMAKE_CURRENT_SOURCE_DIR}/package-lock.json .
  COMMAND ${NPM} ci --ignore-scripts --no-audit --no-fund --loglevel error
  COMMAND ${CMAKE_COMMAND} -E touch ${installed}
  DEPENDS package.json package-lock.json
  COMMENT "Installing the chat page's libraries")

file(GLOB embedded CONFIGURE_DEPENDS *.html *.css *.js ../api/openapi.json)
add_library(windlass_web STATIC assets.cpp ${installed})
set_source_files_properties(assets.cpp PROPERTIES OBJECT_DEPENDS "${embedded};${installed}")
target_compile_definitions(windlass_web PRIVATE PAGE="${CMAKE_CURRENT_SOURCE_DIR}/" MODULES="${modules}/")
