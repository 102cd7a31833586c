#include "server/api/conversation.h"

#include <algorithm>
#include <set>

#include "server/chat/tool_format.h"
#include "server/text.h"

namespace windlass {
namespace {

constexpr std::size_t kMaxTools = 1024;

// Chat completions nest a function's fields, and responses do not.
Field function_of(const Field& tool) { return tool["function"].or_else(tool); }

// Arguments that are not JSON, as after a call that was cut short, stay a string.
Json read_arguments(const Field& arguments) {
  if (!arguments || (arguments.is_text() && trim(arguments.text()).empty())) return Json::object();
  return arguments.is_text() ? try_parse_json(arguments.text()).value_or(arguments.json()) : arguments.object();
}

// Mistral's clients send a list of text parts.
std::string read_thinking(const Field& thinking) {
  if (!thinking.is_list()) return thinking.text();
  std::string text;
  for (const Field& part : thinking.items(kMaxMessages)) text += part["text"].text();
  return text;
}

CallableTool callable_tool(const Field& function) {
  Json schema = function["parameters"] ? function["parameters"].object() : Json::object();
  schema.emplace("type", "object");
  const bool is_composed = std::ranges::any_of(std::array{"$ref", "allOf", "anyOf", "oneOf"},
                                               [&](const char* key) { return schema.contains(key); });
  if (!is_composed) schema.emplace("additionalProperties", false);
  return {function["name"].text(), std::move(schema), function["strict"].flag_or(false)};
}

}  // namespace

ChatInput::ChatInput(const Call& call, Field messages) : call_(call), messages_(std::move(messages)) {
  const Field& body = call.body;
  body.refuse({"chat_template", "documents", "functions"});
  if (!call.service.chat_template) {
    throw ApiError(400,
                   "This model has no chat template. Use /v1/completions, or start the server with --chat-template.");
  }
  if (body["chat_template_kwargs"]) conversation_.variables = body["chat_template_kwargs"].object();
  if (const Field effort = body["reasoning_effort"].or_else(body["reasoning"]["effort"])) {
    conversation_.variables.emplace("reasoning_effort", effort.text());
    conversation_.variables.emplace("enable_thinking", effort.text() != "none");
  }
  for (const auto& [name, value] : call.service.chat_template->default_variables().items()) {
    conversation_.variables.emplace(name, Json(value));
  }
  const bool continues = body["continue_final_message"].flag_or(false);
  conversation_.continue_final_message = continues;
  conversation_.add_generation_prompt = body["add_generation_prompt"].flag_or(!continues);
  if (continues && conversation_.add_generation_prompt) {
    body["continue_final_message"].fail("cannot be combined with 'add_generation_prompt'");
  }
  read_tools();
  read_tool_choice();
  template_ = &call.service.chat_template->variant(!conversation_.tools.empty());
}

void ChatInput::read_tools() {
  std::set<std::string> names;
  for (const Field& tool : call_.body["tools"].items(kMaxTools)) {
    if (tool["type"]) tool["type"].one_of({"function"});
    const Field function = function_of(tool);
    const std::string& name = function["name"].text();
    if (name.empty() || !names.insert(name).second) function["name"].fail("must be neither empty nor repeated");
    if (function["parameters"]) function["parameters"].object();
    Json described = function.object();
    described.erase("type");
    conversation_.tools.push_back({{"type", "function"}, {"function", std::move(described)}});
    callable_.push_back(function);
  }
}

void ChatInput::read_tool_choice() {
  const Field choice = call_.body["tool_choice"];
  parallel_calls_ = call_.body["parallel_tool_calls"].flag_or(true);
  if (choice.is_text()) {
    must_call_ = choice.one_of({"none", "auto", "required"}) == "required";
    if (choice.text() == "none") {
      callable_.clear();
      conversation_.tools.clear();
    }
  } else if (choice["type"] && choice["type"].one_of({"function", "allowed_tools"}) == "allowed_tools") {
    allow_only(choice["allowed_tools"].or_else(choice));
  } else if (choice) {
    const std::string& name = function_of(choice)["name"].text();
    std::erase_if(callable_, [&](const Field& function) { return function["name"].text() != name; });
    must_call_ = true;
    parallel_calls_ = false;
  }
  if (must_call_ && callable_.empty()) choice.fail("asks for a function that is not in 'tools'");
}

// The prompt keeps every tool, so that narrowing the choice does not cost the cached prefix.
void ChatInput::allow_only(const Field& allowed) {
  must_call_ = allowed["mode"] && allowed["mode"].one_of({"auto", "required"}) == "required";
  std::set<std::string> names;
  for (const Field& tool : allowed["tools"].items(kMaxTools)) names.insert(function_of(tool)["name"].text());
  std::erase_if(callable_, [&](const Field& function) { return !names.contains(function["name"].text()); });
  if (callable_.size() < names.size()) allowed["tools"].fail("has a function that is not in 'tools'");
  is_narrowed_ = !callable_.empty() && callable_.size() < conversation_.tools.size();
}

void ChatInput::read_messages() {
  for (const Field& message : messages_.items(kMaxMessages)) {
    const std::string& role = message["role"].one_of({"system", "developer", "user", "assistant", "tool"});
    if (role != "assistant" && role != "tool") message["content"].json();
    role == "tool" ? add_result(message["tool_call_id"], message["content"]) : add_message(role, message["content"]);
    Json& added = conversation_.messages.back();
    if (message["name"]) added["name"] = message["name"].text();
    if (role != "assistant") continue;
    if (const Field reasoning = message["reasoning_content"].or_else(message["reasoning"])) {
      added["reasoning_content"] = reasoning.text();
    }
    for (const Field& call : message["tool_calls"].items(kMaxTools)) add_call(call["id"], call["function"]);
  }
}

void ChatInput::add_message(const std::string& role, const Field& content) {
  if (content && !content.is_text() && !content.is_list()) content.fail("must be a string or an array of parts");
  Json parts = Json::array();
  std::string reasoning;
  for (const Field& part : content.is_list() ? content.items(kMaxMessages) : std::vector<Field>()) {
    if (role == "assistant" && !part.is_text() && part["type"].text() == "thinking") {
      reasoning += read_thinking(part["thinking"]);
    } else {
      parts.push_back(read_part(part));
    }
  }
  if (parts.empty()) parts = content.is_text() ? content.text() : "";
  conversation_.messages.push_back({{"role", role == "developer" ? "system" : role}, {"content", std::move(parts)}});
  if (!reasoning.empty()) conversation_.messages.back()["reasoning_content"] = std::move(reasoning);
}

void ChatInput::add_call(const Field& id, const Field& function) {
  Json& messages = conversation_.messages;
  if (messages.empty() || messages.back()["role"] != "assistant") add_message("assistant", Field(nullptr));
  const Json called = {{"name", function["name"].text()}, {"arguments", read_arguments(function["arguments"])}};
  messages.back()["tool_calls"].push_back({{"id", id.text_or("")}, {"type", "function"}, {"function", called}});
}

void ChatInput::add_result(const Field& call_id, const Field& content) {
  add_message("tool", content);
  conversation_.messages.back()["tool_call_id"] = call_id.text_or("");
}

Json ChatInput::read_part(const Field& part) {
  if (part.is_text()) return {{"type", "text"}, {"text", part.text()}};
  const std::string& type =
      part["type"].one_of({"text", "image_url", "video_url", "refusal", "input_text", "output_text", "input_image"});
  const bool is_video = type == "video_url";
  if (!is_video && !contains(type, "image")) {
    return {{"type", "text"}, {"text", part[type == "refusal" ? "refusal" : "text"].text()}};
  }

  const std::string kind = is_video ? "video" : "image";
  const std::shared_ptr<const Processor> processor = call_.service.model->processor();
  if (!processor || (is_video ? processor->video_marker() : processor->image_marker()).empty()) {
    part.fail("is of type " + type + ", and this model takes no " + kind + " input");
  }
  const Field source = part[is_video ? "video_url" : "image_url"];
  media_.push_back({source.is_text() ? source : source["url"], is_video});
  if (is_video) {
    const Field fps = source.is_text() ? part["fps"] : part["fps"].or_else(source["fps"]);
    media_.back().fps = read_fps(fps);
  }
  return {{"type", kind}};
}

// A marker that a user typed has been guarded, so every one found here stands for a part.
std::string ChatInput::expand_markers(std::string_view prompt,
                                      std::span<const std::shared_ptr<const Media>> media) const {
  const std::shared_ptr<const Processor> processor = call_.service.model->processor();
  std::string expanded;
  for (std::size_t index = 0; index < media.size(); ++index) {
    const std::string_view marker = media_[index].is_video ? processor->video_marker() : processor->image_marker();
    const std::size_t found = prompt.find(marker);
    if (found == std::string_view::npos) {
      messages_.fail("has an image or video that the chat template leaves out; put each in a user message");
    }
    expanded.append(prompt.substr(0, found)).append(media[index]->prompt_text);
    prompt.remove_prefix(found + marker.size());
  }
  return expanded.append(prompt);
}

void ChatInput::write_prompt(Request& request) {
  const Service& service = call_.service;
  if (conversation_.messages.empty()) messages_.fail("must have at least one message");
  const Json continued = conversation_.continue_final_message ? conversation_.messages.back() : Json();
  std::string prompt;
  try {
    prompt = template_->render(std::move(conversation_));
  } catch (const ffi::Error& error) {
    messages_.fail(std::string("does not suit the chat template: ") + error.what());
  }
  syntax_ = template_->syntax_after(prompt, continued);
  const bool has_video = std::ranges::any_of(media_, &MediaPart::is_video);
  const std::size_t text_tokens = has_video ? encode_text(messages_, prompt, TextKind::guarded, call_).size() : 0;
  if (has_video) check_prompt_size(messages_, text_tokens, service);
  const std::vector<std::shared_ptr<const Media>> media = prepare_media(call_, messages_, media_, text_tokens);
  call_.check_wanted();
  request.prompt = encode_text(messages_, expand_markers(prompt, media), TextKind::guarded, call_);
  try {
    request.media = locate_media(request.prompt, media);
  } catch (const InvalidInput& error) {
    messages_.fail(std::string("cannot be used: ") + error.what());
  }
}

ReplySyntax ChatInput::prepare_reply(ReplyJob& job, const std::optional<OutputFormat>& format) const {
  Service& service = call_.service;
  truncate_prompt(call_, job.requests.front());
  check_prompt_size(messages_, job.requests.front().prompt.size(), service);
  ReplySyntax syntax = syntax_;
  syntax.parallel_calls = parallel_calls_;
  for (const Field& function : callable_) {
    syntax.tool_names.push_back(function["name"].text());
    if (function["parameters"]) syntax.tool_parameters[syntax.tool_names.back()] = function["parameters"].object();
  }
  const ToolFormat& calls = *syntax.tool_format;
  std::vector<std::string> tags = split(calls.inner_tags, ' ');
  for (const std::string_view tag : {kThinkOpen, kThinkClose, calls.opening, calls.closing}) tags.emplace_back(tag);
  for (const std::string& tag : tags) {
    if (const std::optional<TokenId> token = service.tokenizer.find_special(tag))
      job.text.kept_specials.push_back(*token);
  }

  const auto is_strict = [](const Field& function) { return function["strict"].flag_or(false); };
  if (!format && !must_call_ && !is_narrowed_ && std::ranges::none_of(callable_, is_strict)) return syntax;
  ReplyRules rules{.must_call = must_call_};
  if (format) rules.content = format->grammar;
  std::ranges::transform(callable_, std::back_inserter(rules.tools), callable_tool);
  const Field source = format && !must_call_ ? format->source : call_.body["tools"];
  constrain(job, rules, syntax, source, call_);
  return syntax;
}

}  // namespace windlass
