// Respells what transformers' Jinja2 takes and minijinja does not.
#pragma once

#include <string>
#include <string_view>

namespace windlass {

// Every line keeps its number.
std::string for_minijinja(std::string_view source);

}  // namespace windlass
