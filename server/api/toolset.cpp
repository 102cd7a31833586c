#include "server/api/toolset.h"

#include <algorithm>

namespace windlass {
namespace {

const std::string& name_in(const Json& tool) { return tool.at("function").at("name").get_ref<const std::string&>(); }
Field member_of(const Json& tool, const char* key) { return Field(&tool.at("function"))[key]; }
bool is_strict(const Json& tool) { return member_of(tool, "strict").flag_or(false); }

}  // namespace

void Toolset::add(Json function, const Field& source) {
  const std::string& name = function.at("name").get_ref<const std::string&>();
  if (name.empty() || !names_.insert(name).second) source.fail("must be neither empty nor repeated");
  if (names_.size() > kMaxTools) source.fail("is one tool too many: a request may have " + std::to_string(kMaxTools));
  shown_.push_back({{"type", "function"}, {"function", std::move(function)}});
}

void Toolset::hide_all() {
  shown_.clear();
  names_.clear();
}

void Toolset::allow_only(const std::set<std::string>& names, const Field& source) {
  if (!std::ranges::includes(names_, names)) source.fail("has a function that is not in 'tools'");
  names_ = names;
}

void Toolset::require_call(const Field& source) {
  if (names_.empty()) source.fail("asks for a function that is not in 'tools'");
  must_call_ = true;
}

void Toolset::require_one_call_to(const std::string& name, const Field& source) {
  std::erase_if(names_, [&](const std::string& other) { return other != name; });
  require_call(source);
  forbid_parallel_calls();
}

bool Toolset::needs_grammar() const {
  if (names_.empty()) return false;
  return must_call_ || names_.size() < shown_.size() || std::any_of(shown_.begin(), shown_.end(), is_strict);
}

std::vector<CallableTool> Toolset::callable() const {
  std::vector<CallableTool> tools;
  for (const Json& tool : shown_) {
    if (has(name_in(tool)))
      tools.push_back({name_in(tool), tool.at("function").value("parameters", Json()), is_strict(tool)});
  }
  return tools;
}

void Toolset::describe(ReplySyntax& syntax) const {
  syntax.parallel_calls = parallel_calls_;
  for (const Json& tool : shown_) {
    if (!has(name_in(tool))) continue;
    syntax.tool_names.push_back(name_in(tool));
    if (const Field parameters = member_of(tool, "parameters"))
      syntax.tool_parameters[name_in(tool)] = parameters.object();
  }
}

}  // namespace windlass
