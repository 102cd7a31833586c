windlass_tests(ops windlass_ops)

get_property(kernel_objects GLOBAL PROPERTY windlass_kernel_objects)
add_test(NAME ops_kernel_symbols
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_kernel_symbols ${CMAKE_NM} ${kernel_objects})
