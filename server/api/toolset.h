// A request's tools, and which of them its reply may call.
#pragma once

#include <set>

#include "server/api/field.h"
#include "server/chat/grammar.h"

namespace windlass {

inline constexpr std::size_t kMaxTools = 1024;

// Each `source` is the field to blame.
class Toolset {
 public:
  // `function` has a name, and may have a description, `parameters` and `strict`.
  void add(Json function, const Field& source);
  bool has(const std::string& name) const { return names_.contains(name); }

  // Leaves every tool out of the prompt.
  void hide_all();
  // The prompt keeps every tool, so that narrowing the choice does not cost the cached prefix.
  void allow_only(const std::set<std::string>& names, const Field& source);
  void require_call(const Field& source);
  void require_one_call_to(const std::string& name, const Field& source);
  void forbid_parallel_calls() { parallel_calls_ = false; }

  // As chat templates take them.
  const Json& shown() const { return shown_; }
  bool must_call() const { return must_call_; }
  bool needs_grammar() const;
  std::vector<CallableTool> callable() const;
  // Tells the reply's parser what to read as a call.
  void describe(ReplySyntax& syntax) const;

 private:
  Json shown_ = Json::array();
  std::set<std::string> names_;  // of those that may be called
  bool must_call_ = false;
  bool parallel_calls_ = true;
};

}  // namespace windlass
