find_program(CARGO cargo HINTS $ENV{HOME}/.cargo/bin REQUIRED)

# Cargo's target folder takes minutes to fill, so CARGO_TARGET_DIR may name one that outlives the build folder.
set(target_folder $ENV{CARGO_TARGET_DIR})
if(NOT target_folder)
  set(target_folder ${CMAKE_CURRENT_BINARY_DIR}/target)
endif()
set(WINDLASS_CARGO_TARGET_DIR ${target_folder} CACHE PATH "Cargo's target folder")

set(library ${CMAKE_CURRENT_BINARY_DIR}/libwindlass_ffi.a)
file(GLOB rust_sources CONFIGURE_DEPENDS src/*.rs)
add_custom_command(
  OUTPUT ${library}
  COMMAND ${CARGO} build --release --locked --quiet --target-dir ${WINDLASS_CARGO_TARGET_DIR}
  COMMAND ${CMAKE_COMMAND} -E copy ${WINDLASS_CARGO_TARGET_DIR}/release/libwindlass_ffi.a ${library}
  DEPENDS Cargo.toml Cargo.lock ${rust_sources}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Building the Rust library (minutes, the first time)")
add_custom_target(windlass_ffi_build DEPENDS ${library})

add_library(windlass_ffi INTERFACE)
add_dependencies(windlass_ffi windlass_ffi_build)
target_link_libraries(windlass_ffi INTERFACE ${library} Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_options(windlass_ffi INTERFACE LINKER:--gc-sections)
