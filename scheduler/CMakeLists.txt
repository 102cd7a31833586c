file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(windlass_scheduler STATIC ${sources})
target_link_libraries(windlass_scheduler PUBLIC windlass_model_runner Threads::Threads)
windlass_share_headers(windlass_scheduler <filesystem>)
