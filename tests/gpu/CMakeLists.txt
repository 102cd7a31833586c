windlass_tests(gpu windlass_gpu)

add_library(mock_h100 MODULE h100/mock_driver.cpp)
set_target_properties(mock_h100 PROPERTIES OUTPUT_NAME nvidia-opencl SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY h100)
target_compile_options(mock_h100 PRIVATE -O0)
