find_package(OpenCL REQUIRED)

file(GLOB kernels CONFIGURE_DEPENDS kernels/*)
list(APPEND kernels ${PROJECT_SOURCE_DIR}/graph/sample_records.h)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/kernel_files.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-DFILES=${kernels}" -DOUTPUT=${embedded}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed_kernels.cmake
  DEPENDS ${kernels} embed_kernels.cmake
  VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(windlass_gpu STATIC ${sources} ${embedded})
target_link_libraries(windlass_gpu PUBLIC windlass_graph PRIVATE OpenCL::OpenCL Threads::Threads ${CMAKE_DL_LIBS})
windlass_share_headers(windlass_gpu <filesystem>)
