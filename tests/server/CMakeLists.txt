windlass_tests(server windlass_server)

add_test(NAME server_includes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_includes WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
