find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(windlass_model_runner STATIC ${sources})
target_link_libraries(windlass_model_runner PUBLIC windlass_graph
                      PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto)
windlass_share_headers(windlass_model_runner <filesystem>)

# Its inner loops are written for the vectoriser, which -O2 hardly runs.
set_source_files_properties(vision/resize.cpp PROPERTIES COMPILE_OPTIONS -O3)
