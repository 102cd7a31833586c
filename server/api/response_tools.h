// The tools of the Responses API. The model sees a function for each that the client runs, and none that OpenAI hosts.
#pragma once

#include <map>

#include "server/api/toolset.h"

namespace windlass {

// A custom tool takes free text, which the model writes as this argument.
inline constexpr const char* kCustomInput = "input";

// A tool as the client knows it.
struct ToolOrigin {
  std::string name;
  std::string space;
  bool is_custom = false;

  // Of a tool or of a call to it.
  static ToolOrigin named_in(const Field& object);
  std::string function_name() const;
};

struct ResponseTools {
  Toolset functions;
  std::map<std::string, ToolOrigin> origins;  // by function name
  Json declared = Json::array();              // the body's own that are in effect, as a response repeats them
};

// From the body's `tools` and `tool_choice`, and from input items that bring more tools.
ResponseTools read_response_tools(const Field& body, std::span<const Field> items);

// The text in a custom tool's arguments, even if they were cut short.
std::string custom_input(const std::string& arguments);

}  // namespace windlass
