#include "server/chat/chat_template.h"

#include <algorithm>
#include <ctime>

#include "server/chat/template_source.h"
#include "server/chat/tool_format.h"
#include "server/chat/tool_prompts.h"
#include "server/text.h"

namespace windlass {
namespace {

// Marks where the final message ends. Its trailing space shows whether the template trims.
constexpr std::string_view kEndOfFinalMessage = "WINDLASS_END_OF_FINAL_MESSAGE ";

std::size_t format_now(ffi::Slice format, char* text) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  const std::string terminated(static_cast<const char*>(format.data), format.size);
  return std::strftime(text, 256, terminated.c_str(), localtime_r(&now, &local));
}

void guard_strings(Json& value, const Tokenizer& tokenizer) {
  if (value.is_string()) {
    value = tokenizer.guard(value.get_ref<const std::string&>());
  } else if (value.is_array()) {
    for (Json& item : value) guard_strings(item, tokenizer);
  } else if (value.is_object()) {
    Json::object_t guarded;
    for (auto& [key, member] : value.get_ref<Json::object_t&>()) {
      guard_strings(member, tokenizer);
      guarded.emplace_back(tokenizer.guard(key), std::move(member));
    }
    value = std::move(guarded);
  }
}

// Done before guarding, so that two parts cannot spell a special token between them.
void join_adjacent_text(Json& content, const char* separator) {
  if (!content.is_array()) return;
  Json joined = Json::array();
  for (Json& part : content) {
    if (part.contains("text") && !joined.empty() && joined.back().contains("text")) {
      joined.back()["text"].get_ref<std::string&>().append(separator).append(part["text"].get_ref<std::string&>());
    } else {
      joined.push_back(std::move(part));
    }
  }
  content = std::move(joined);
}

std::string cut_at_end_of_final_message(const std::string& prompt) {
  const std::size_t end = prompt.rfind(trim_right(kEndOfFinalMessage));
  if (end == std::string::npos) throw ffi::Error("it leaves out the final message, which cannot then be continued");
  const std::string_view kept = std::string_view(prompt).substr(0, end);
  return std::string(prompt.compare(end, kEndOfFinalMessage.size(), kEndOfFinalMessage) == 0 ? kept : trim_right(kept));
}

// A string iterates as a list of one.
std::string text_of(const Json& content) {
  std::vector<std::string> texts;
  for (const Json& part : content) texts.push_back(part.is_string() ? part.get<std::string>() : part.value("text", ""));
  return join(texts, "\n");
}

// For a template that drops or refuses a system message anywhere but first.
void gather_system_messages(Json& messages) {
  const auto is_text = [](const Json& part) { return part.is_string() || part.contains("text"); };
  Json gathered = Json::array();
  for (Json& message : messages) {
    const Json& content = message["content"];
    if (gathered.empty() || message["role"] != "system" || !std::all_of(content.begin(), content.end(), is_text)) {
      gathered.push_back(std::move(message));
      continue;
    }
    if (gathered[0]["role"] != "system") gathered.insert(gathered.begin(), text_message("system", ""));
    append_paragraph(gathered[0]["content"], text_of(content), "\n\n");
  }
  messages = std::move(gathered);
}

bool ends_inside_thought(std::string_view text) {
  const std::size_t opened = text.rfind(kThinkOpen);
  return opened != std::string_view::npos && !contains(text.substr(opened), kThinkClose);
}

}  // namespace

TemplateSources read_chat_templates(const Json& value) {
  if (value.is_string()) return {value.get<std::string>()};
  TemplateSources sources;
  for (const Json& named : value) {
    if (named.at("name") == "default") sources.usual = named.at("template").get<std::string>();
    if (named.at("name") == "tool_use") sources.tool_use = named.at("template").get<std::string>();
  }
  return sources;
}

TemplateSources find_chat_templates(const std::filesystem::path& folder) {
  TemplateSources sources;
  if (exists(folder / "chat_template.jinja")) sources.usual = read_file(folder / "chat_template.jinja");
  for (const char* file : {"chat_template.json", "tokenizer_config.json"}) {
    if (!sources.usual) sources = read_chat_templates(read_json_file(folder / file).value("chat_template", Json()));
  }
  const std::filesystem::path tool_use = folder / "additional_chat_templates" / "tool_use.jinja";
  if (exists(tool_use)) sources.tool_use = read_file(tool_use);
  return sources;
}

ChatTemplate::ChatTemplate(std::string_view source, const Tokenizer& tokenizer, MediaMarkers markers, ReplyFormat told)
    : traits_{.source = as_unix_text(source)},
      tokenizer_(&tokenizer),
      markers_(std::move(markers)),
      compiled_(ffi::call(ffi::wl_template_new, ffi::in(for_minijinja(traits_.source)), format_now),
                ffi::wl_template_free) {
  probe();
  if (own_format_ != nullptr) reply_format_ = own_format_;
  if (told.tools != nullptr) reply_format_ = told.tools;
  thinks_ = thinks_ || told.thinks;
  takes_tools_ = own_format_ != nullptr || (told.tools != nullptr && !traits_.tools_prompt.empty());
}

// Learns what the template understands by trying it, so that no model needs a flag.
void ChatTemplate::probe() {
  takes_strings_ = contains(try_apply(R"([{"role": "user", "content": "PROBE"}])"), "PROBE");
  const std::string parts =
      try_apply(R"([{"role": "user", "content": [{"type": "text", "text": "PROBE", "x": "LEAK"}]}])");
  takes_parts_ = contains(parts, "PROBE") && !contains(parts, "LEAK");
  Json turns = parse_json(R"([{"role": "system", "content": "a"}, {"role": "user", "content": "b"},
      {"role": "assistant", "content": "c"}, {"role": "system", "content": "PROBE"}, {"role": "user", "content": "d"}])");
  for (Json& turn : turns) adapt_content(turn["content"]);
  takes_later_system_ = contains(try_apply(dump(turns).c_str()), "PROBE");
  thinks_ = contains(traits_.source, kThinkOpen) || contains(traits_.source, kThinkClose);

  constexpr const char* kTools = R"([{"type": "function", "function": {"name": "PROBE", "description": "",
                                     "parameters": {"type": "object", "properties": {}}}}])";
  const std::string with_tools = try_apply(R"([{"role": "user", "content": "a"}])", kTools);
  const std::string in_message = std::string(R"([{"role": "system", "content": "", "tools": )") + kTools + "}]";
  if (contains(with_tools, "PROBE")) traits_.tools_prompt = with_tools;
  traits_.reads_tools_from_message = contains(try_apply(in_message.c_str()), "PROBE");
  for (const ToolFormat* format : tool_formats()) {
    if (own_format_ == nullptr && format->recognises(traits_)) own_format_ = format;
  }
}

std::string ChatTemplate::try_apply(const char* messages, const char* tools) const {
  try {
    return apply({.messages = parse_json(messages), .tools = parse_json(tools)});
  } catch (const ffi::Error&) {
    return {};
  }
}

std::string ChatTemplate::apply(Conversation conversation) const {
  Json variables = std::move(conversation.variables);
  for (const auto& [name, text] : tokenizer_->named_tokens()) variables[name] = text;
  variables["messages"] = std::move(conversation.messages);
  variables["tools"] = conversation.tools.empty() ? Json() : std::move(conversation.tools);
  variables["add_generation_prompt"] = conversation.add_generation_prompt;
  variables.emplace("documents", nullptr);
  std::string prompt;
  ffi::call(ffi::wl_template_render, compiled_.get(), ffi::in(dump(variables)), ffi::out(prompt));
  return prompt;
}

void ChatTemplate::adapt_content(Json& content) const {
  if (content.is_string() && !takes_strings_ && takes_parts_) {
    content = Json::array({Json{{"type", "text"}, {"text", std::move(content)}}});
  } else if (content.is_array() && !takes_parts_) {
    std::string text;
    for (const Json& part : content) {
      if (!text.empty()) text += '\n';
      text += part.value("text", part.at("type") == "image" ? markers_.image : markers_.video);
    }
    content = std::move(text);
  }
}

std::string ChatTemplate::render(Conversation conversation) const {
  Json& messages = conversation.messages;
  if (!takes_later_system_) gather_system_messages(messages);
  if (!takes_tools_) describe_tools_in_text(conversation, *reply_format_);
  for (Json& message : messages) join_adjacent_text(message["content"], takes_parts_ ? "" : "\n");
  for (Json* given : {&messages, &conversation.tools, &conversation.variables}) guard_strings(*given, *tokenizer_);
  if (own_format_ != nullptr && own_format_->adapt != nullptr) own_format_->adapt(conversation, traits_);
  if (conversation.continue_final_message) append_text(messages.back()["content"], kEndOfFinalMessage);
  for (Json& message : messages) adapt_content(message["content"]);

  const bool continues = conversation.continue_final_message;
  const std::string prompt = apply(std::move(conversation));
  return continues ? cut_at_end_of_final_message(prompt) : prompt;
}

ReplySyntax ChatTemplate::syntax_after(std::string_view prompt, const Json& continued) const {
  ReplySyntax syntax{.tool_format = reply_format_};
  if (!takes_tools_) syntax.call_separator = kDescribedCallSeparator;
  if (thinks_ && !trim_right(prompt).ends_with(kThinkClose)) {
    syntax.thinking = trim_right(prompt).ends_with(kThinkOpen) ? Thinking::begun : Thinking::possible;
  }
  if (syntax.thinking == Thinking::possible && !continued.is_null() &&
      ends_inside_thought(text_of(continued.at("content")))) {
    syntax.thinking = Thinking::resumed;
  }
  return syntax;
}

}  // namespace windlass
