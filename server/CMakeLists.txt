find_package(Boost 1.81 REQUIRED CONFIG)
find_package(CURL 7.84 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(nlohmann_json REQUIRED)
find_package(TIFF 4.5 REQUIRED)
# Linked statically, as toml++ is used as headers alone: the binary then needs neither where it runs.
find_library(YAML_CPP NAMES libyaml-cpp.a yaml-cpp REQUIRED)

add_subdirectory(ffi)
add_subdirectory(web)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/server/(main\\.cpp|ffi/.*|web/.*)$")
add_library(windlass_server STATIC ${sources})
windlass_share_headers(windlass_server <condition_variable> <filesystem> <nlohmann/json.hpp>)
target_compile_definitions(windlass_server PUBLIC WINDLASS_VERSION="${PROJECT_VERSION}")
foreach(folder scheduler model_runner ops gpu graph)
  target_link_libraries(windlass_server PUBLIC $<TARGET_NAME_IF_EXISTS:windlass_${folder}>)
endforeach()
target_link_libraries(windlass_server PUBLIC windlass_ffi windlass_web Boost::headers nlohmann_json::nlohmann_json CURL::libcurl OpenSSL::Crypto
                                             TIFF::TIFF ${YAML_CPP} Threads::Threads)

# spdlog and fmt are used as headers alone, since their shared libraries differ between distributions.
set_source_files_properties(support/log.cpp PROPERTIES COMPILE_DEFINITIONS "SPDLOG_FMT_EXTERNAL;FMT_HEADER_ONLY")
# Every reply format has the same private names.
file(GLOB formats CONFIGURE_DEPENDS chat/formats/*.cpp)
set_source_files_properties(${formats} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(windlass main.cpp)
target_link_libraries(windlass PRIVATE windlass_server)
set_target_properties(windlass PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
