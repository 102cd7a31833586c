find_package(GTest REQUIRED)

# Builds a folder of tests into FOLDER_tests, linked to the given libraries and run from the repository root.
# Unoptimised, since they then compile in half the time.
function(windlass_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*.cpp)
  add_executable(${folder}_tests ${sources})
  target_compile_options(${folder}_tests PRIVATE -O0)
  windlass_share_headers(${folder}_tests <filesystem> <random> <gmock/gmock.h>)
  target_link_libraries(${folder}_tests PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  add_test(NAME ${folder} COMMAND ${folder}_tests --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

foreach(folder graph ops gpu model_runner scheduler server fuzz)
  add_subdirectory(${folder})
endforeach()

foreach(folder gpu server)
  add_test(NAME ${folder}_includes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_includes ${folder}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
