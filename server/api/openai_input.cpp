#include "server/api/openai_input.h"

#include "server/support/text.h"

namespace windlass {
namespace {

// Mistral's clients send a list of text parts.
std::string read_thinking(const Field& thinking) {
  if (!thinking.is_list()) return thinking.text();
  std::string text;
  for (const Field& part : thinking.items(kMaxMessages)) text += part["text"].text();
  return text;
}

void read_part(const Field& part, ChatInput& input) {
  refuse_audio(part["type"]);
  const std::string& type =
      part["type"].one_of({"text", "image_url", "video_url", "refusal", "input_text", "output_text", "input_image"});
  const bool is_video = type == "video_url";
  if (!is_video && !contains(type, "image")) {
    return input.add_text_part(part[type == "refusal" ? "refusal" : "text"].text());
  }
  const Field source = part[is_video ? "video_url" : "image_url"];
  MediaPart media{source.is_text() ? source : source["url"], is_video};
  if (is_video) media.fps = read_fps(source.is_text() ? part["fps"] : part["fps"].or_else(source["fps"]));
  input.add_media(part, std::move(media));
}

void read_message(const Field& message, ChatInput& input) {
  const std::string& role = message["role"].one_of({"system", "developer", "user", "assistant", "tool"});
  const bool is_assistants = role == "assistant";
  if (!is_assistants && role != "tool") message["content"].json();
  role == "tool" ? input.begin_result(message["tool_call_id"].text_or("")) : input.begin_message(template_role(role));
  read_content(message["content"], is_assistants, input);
  if (message["name"]) input.set_name(message["name"].text());
  if (!is_assistants) return;
  const Field reasoning = message["reasoning_content"].or_else(message["reasoning"]);
  if (reasoning) input.set_reasoning(reasoning.text());
  for (const Field& call : message["tool_calls"].items(kMaxTools)) {
    input.add_call(call["id"].text_or(""), call["function"]["name"].text(),
                   read_arguments(call["function"]["arguments"]));
  }
}

Toolset read_tools(const Field& body) {
  const auto function_in = [](const Field& tool) {
    if (tool["type"]) tool["type"].one_of({"function"});
    return function_of(tool);
  };
  Toolset tools;
  for (const Field& tool : body["tools"].items(kMaxTools)) {
    tools.add(read_function(function_in(tool)), function_of(tool)["name"]);
  }
  read_tool_choice(body, [&](const Field& tool) { return std::set{function_in(tool)["name"].text()}; }, tools);
  return tools;
}

}  // namespace

ChatInput read_chat(const Call& call) {
  ChatInput input(call, call.body["messages"], read_tools(call.body));
  for (const Field& message : call.body["messages"].items(kMaxMessages)) read_message(message, input);
  return input;
}

std::string template_role(const std::string& role) { return role == "developer" ? "system" : role; }

void read_content(const Field& content, bool is_assistants, ChatInput& input) {
  if (content.is_text()) return input.add_text(content.text());
  if (content && !content.is_list()) content.fail("must be a string or an array of parts");
  for (const Field& part : content.items(kMaxMessages)) {
    if (part.is_text()) {
      input.add_text_part(part.text());
    } else if (is_assistants && part["type"].text() == "thinking") {
      input.add_reasoning(read_thinking(part["thinking"]));
    } else {
      read_part(part, input);
    }
  }
}

Json read_arguments(const Field& arguments) {
  if (!arguments || (arguments.is_text() && trim(arguments.text()).empty())) return Json::object();
  return arguments.is_text() ? try_parse_json(arguments.text()).value_or(arguments.json()) : arguments.object();
}

Json read_function(const Field& function) {
  function["name"].text();
  function["strict"].flag_or(false);
  if (function["parameters"]) function["parameters"].object();
  Json described = function.object();
  described.erase("type");
  return described;
}

void read_tool_choice(const Field& body, const std::function<std::set<std::string>(const Field&)>& names_of,
                      Toolset& tools) {
  const Field choice = body["tool_choice"];
  if (!body["parallel_tool_calls"].flag_or(true)) tools.forbid_parallel_calls();
  if (choice.is_text()) {
    if (choice.one_of({"none", "auto", "required"}) == "required") tools.require_call(choice);
    if (choice.text() == "none") tools.hide_all();
  } else if (choice["type"].text_or("") == "allowed_tools") {
    const Field allowed = choice["allowed_tools"].or_else(choice);
    std::set<std::string> names;
    for (const Field& tool : allowed["tools"].items(kMaxTools)) names.merge(names_of(tool));
    tools.allow_only(names, allowed["tools"]);
    if (allowed["mode"] && allowed["mode"].one_of({"auto", "required"}) == "required") tools.require_call(choice);
  } else if (choice) {
    const std::set<std::string> names = names_of(choice);
    if (names.size() != 1) choice.fail("must name one function that the client runs");
    tools.require_one_call_to(*names.begin(), choice);
  }
}

}  // namespace windlass
