find_package(nlohmann_json 3.11 REQUIRED)

add_library(windlass_fixtures STATIC ../fixtures/fixture.cpp)
target_compile_options(windlass_fixtures PRIVATE -O0)
target_link_libraries(windlass_fixtures PUBLIC windlass_model_runner PRIVATE nlohmann_json::nlohmann_json)

windlass_tests(model_runner windlass_fixtures windlass_scheduler windlass_ops windlass_gpu)
