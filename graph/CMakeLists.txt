file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(windlass_graph STATIC ${sources})
windlass_share_headers(windlass_graph)
