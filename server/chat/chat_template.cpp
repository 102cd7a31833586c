#include "server/chat/chat_template.h"

#include <algorithm>
#include <cstring>
#include <ctime>

#include "model_runner/gguf/container.h"
#include "server/chat/template_source.h"
#include "server/chat/tool_format.h"
#include "server/chat/tool_prompts.h"
#include "server/support/text.h"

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

// For a template that drops or refuses a system message anywhere but first.
void gather_system_messages(Json& messages) {
  Json gathered = Json::array();
  for (Json& message : messages) {
    const Json& content = message["content"];
    if (gathered.empty() || message["role"] != "system" || !is_only_text(content)) {
      gathered.push_back(std::move(message));
      continue;
    }
    if (gathered[0]["role"] != "system") gathered.insert(gathered.begin(), text_message("system", ""));
    append_paragraph(gathered[0]["content"], text_of(content), "\n\n");
  }
  messages = std::move(gathered);
}

bool ends_inside_thought(std::string_view text, const ThoughtFormat& format) {
  const std::size_t opened = text.rfind(format.opening);
  return opened != std::string_view::npos && !contains(text.substr(opened), format.closing);
}

// Many templates that take parts elsewhere would print a result's list as it is.
void unwrap_text_result(Json& message) {
  Json& content = message["content"];
  if (message["role"] != "tool" || !content.is_array() || content.size() != 1 || !content[0].contains("text")) return;
  content = Json(content[0]["text"]);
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

TemplateSources find_chat_templates(const ModelLocation& model) {
  const std::filesystem::path& folder = model.path;
  TemplateSources sources;
  if (model.gguf) {
    const Config& metadata = model.gguf->metadata();
    const auto read = [&](const std::string& key) {
      return metadata.has(key) ? std::optional(metadata.get<std::string>(key)) : std::nullopt;
    };
    return {read("tokenizer.chat_template"), read("tokenizer.chat_template.tool_use")};
  }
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
  choose_formats(told);
}

void ChatTemplate::choose_formats(ReplyFormat told) {
  if (own_format_ != nullptr) reply_format_ = own_format_;
  // Where a parser's name stands for several formats, the template says which.
  if (told.tools != nullptr && (own_format_ == nullptr || told.tools->parser_names != own_format_->parser_names)) {
    reply_format_ = told.tools;
  }
  const bool shows_tools =
      !traits_.tools_prompt.empty() || (own_format_ != nullptr && traits_.reads_tools_from_message);
  takes_tools_ = shows_tools && (own_format_ != nullptr || told.tools != nullptr);
  for (const ThoughtFormat* format : {&kThinkTags, reply_format_->thoughts}) {
    if (contains(traits_.source, format->opening) || contains(traits_.source, format->closing)) thoughts_ = format;
  }
  if (told.thoughts != nullptr) thoughts_ = told.thoughts;
  if (reply_format_->at_reply != nullptr) thoughts_ = reply_format_->thoughts;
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

  constexpr const char* kTools = R"([{"type": "function", "function": {"name": "PROBE", "description": "",
                                     "parameters": {"type": "object", "properties": {}}}}])";
  const std::string with_tools = try_apply(R"([{"role": "user", "content": "a"}])", kTools);
  if (contains(with_tools, "PROBE")) traits_.tools_prompt = with_tools;
  for (const std::string& tools : {std::string(kTools), dump(kTools)}) {  // as a list, or as its text
    const std::string in_message = R"([{"role": "system", "content": "", "tools": )" + tools + "}]";
    if (contains(try_apply(in_message.c_str()), "PROBE")) traits_.reads_tools_from_message = true;
  }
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
    content = as_parts(std::move(content));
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
  for (Json& message : messages) {
    join_adjacent_text(message["content"], takes_parts_ ? "" : "\n");
    unwrap_text_result(message);
  }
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
  // An untrained model starts a new line after a call whatever it means to write next. If that line could only be
  // another call, it would never stop calling.
  syntax.separates_calls = takes_tools_;
  if (thoughts_ != nullptr) {
    syntax.thoughts = thoughts_;
    syntax.thinking = thinking_after(trim_right(prompt), continued);
  }
  if (continued.is_null() && syntax.thinking != Thinking::begun) {
    syntax.lead = tokenizer_->opens_with_space() ? " " : syntax.thoughts->lead;
  }
  return syntax;
}

Thinking ChatTemplate::thinking_after(std::string_view prompt, const Json& continued) const {
  if (reply_format_->at_reply != nullptr) return continued.is_null() ? Thinking::possible : Thinking::never;
  if (prompt.ends_with(thoughts_->closing)) return Thinking::never;
  if (prompt.ends_with(thoughts_->opening)) return Thinking::begun;
  const bool resumes = !continued.is_null() && ends_inside_thought(text_of(continued.at("content")), *thoughts_);
  return resumes ? Thinking::resumed : Thinking::possible;
}

std::vector<TokenId> ChatTemplate::end_tokens() const {
  std::vector<std::string> texts = split(reply_format_->end_tokens, ' ');
  // What follows a reply when another turn does. A format that reads the whole reply goes on past that.
  Json turns = parse_json(R"([{"role": "user", "content": "a"}, {"role": "assistant", "content": "PROBE"},
                              {"role": "user", "content": "b"}])");
  for (Json& turn : turns) adapt_content(turn["content"]);
  const std::string prompt = reply_format_->at_reply != nullptr ? "" : try_apply(dump(turns).c_str());
  if (const std::size_t found = prompt.find("PROBE"); found != std::string::npos) {
    const auto pieces = split_at_brackets(trim_left(std::string_view(prompt).substr(found + std::strlen("PROBE"))));
    if (!pieces.empty()) texts.emplace_back(pieces.front());
  }
  std::vector<TokenId> tokens = tool_use_ ? tool_use_->end_tokens() : std::vector<TokenId>();
  for (const std::string& text : texts) {
    if (const std::optional<TokenId> token = tokenizer_->find_added(text)) tokens.push_back(*token);
  }
  return tokens;
}

}  // namespace windlass
