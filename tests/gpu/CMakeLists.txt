windlass_tests(gpu windlass_gpu)

file(GLOB interpreter CONFIGURE_DEPENDS h100/interpreter/*.cpp)
add_library(mock_h100 MODULE h100/mock_driver.cpp ${interpreter})
set_target_properties(mock_h100 PROPERTIES OUTPUT_NAME nvidia-opencl SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY h100)
set_source_files_properties(h100/mock_driver.cpp PROPERTIES COMPILE_OPTIONS -O0)
