cmake_minimum_required(VERSION 3.25)
project(windlass VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

option(WINDLASS_TESTS "Build the tests" ON)
option(CMAKE_UNITY_BUILD "Compile each folder as one unit; OFF rebuilds one edited file sooner" ON)

# Implicit FMA contraction would let a result depend on how a loop was compiled.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
include_directories(${PROJECT_SOURCE_DIR})
find_package(Threads REQUIRED)

# Parsing headers and instantiating their templates is most of a file's build, so each folder of a target compiles as
# one unit. Names must then be unique in a folder, private ones too. Without that, headers are precompiled instead:
# a target names any others that most of its files include.
function(windlass_share_headers target)
  if(NOT CMAKE_UNITY_BUILD)
    target_precompile_headers(${target} PRIVATE <algorithm> <array> <cmath> <functional> <map> <memory> <optional>
                              <span> <string> <vector> ${ARGN})
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

add_subdirectory(graph)
add_subdirectory(ops)
add_subdirectory(gpu)
add_subdirectory(model_runner)
add_subdirectory(scheduler)
add_subdirectory(server)
include(configs/packaging.cmake)

if(WINDLASS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
