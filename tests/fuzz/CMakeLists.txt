# The targets always build, and fuzz_tests replays corpus/ through them. With WINDLASS_FUZZ, libFuzzer drives them too.
add_library(windlass_fuzz_targets STATIC targets/files.cpp targets/requests.cpp targets/text.cpp)
target_link_libraries(windlass_fuzz_targets PUBLIC windlass_server)
target_compile_options(windlass_fuzz_targets PRIVATE -O0)
windlass_tests(fuzz windlass_fuzz_targets)

option(WINDLASS_FUZZ "Build tests/fuzz/fuzzer, which needs Clang" OFF)
if(WINDLASS_FUZZ)
  # The kernels stay uninstrumented: counting their branches would only slow each request.
  foreach(library windlass_server windlass_model_runner)
    target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  add_executable(fuzzer driver/fuzzer.cpp)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzzer OBJECT EXCLUDE_FROM_ALL driver/fuzzer.cpp)  # so that clang-tidy finds its flags
endif()
target_link_libraries(fuzzer PRIVATE windlass_fuzz_targets)
