// GBNF, the grammar notation of llama.cpp and vLLM, translated to the Lark that llguidance reads.
#pragma once

#include <string>
#include <string_view>

namespace windlass {

bool is_gbnf(std::string_view source);

// Checks nothing: llguidance reports what is wrong with the result.
std::string gbnf_to_lark(std::string_view source);

}  // namespace windlass
