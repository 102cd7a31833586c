// A model's chat template, rendered as transformers renders it. Thread-safe.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "server/chat/reply_syntax.h"
#include "server/chat/tokenizer.h"
#include "server/support/json.h"

namespace windlass {

struct Conversation {
  // In transformers' form. Content is a string, or a list of parts of type text, image or video; a call's arguments
  // are parsed.
  Json messages = Json::array();
  Json tools = Json::array();
  Json variables = Json::object();
  bool add_generation_prompt = true;
  bool continue_final_message = false;
};

// What stands in a rendered prompt for a part.
struct MediaMarkers {
  std::string image;
  std::string video;
};

// What a format is recognised by.
struct TemplateTraits {
  std::string source;
  std::string tools_prompt;  // a prompt with a tool; empty if the template ignores the `tools` variable
  bool reads_tools_from_message = false;
};

struct TemplateSources {
  std::optional<std::string> usual;
  std::optional<std::string> tool_use;
};

// From the `chat_template` of a JSON file: one template, or a list of named ones.
TemplateSources read_chat_templates(const Json& value);
// From whichever of the usual files has them.
TemplateSources find_chat_templates(const ModelLocation& model);

class ChatTemplate {
 public:
  // Throws ffi::Error if the source does not compile. The tokenizer outlives the template.
  ChatTemplate(std::string_view source, const Tokenizer& tokenizer, MediaMarkers markers = {}, ReplyFormat told = {});

  // For TextKind::guarded. Throws ffi::Error if the template refuses the conversation.
  std::string render(Conversation conversation) const;

  const std::string& source() const { return traits_.source; }
  // For conversations that do not set them.
  Json& default_variables() { return default_variables_; }
  // With no tools named yet. `continued` is the message that the prompt ends inside, if any.
  ReplySyntax syntax_after(std::string_view prompt, const Json& continued = {}) const;

  // The tokens that end the model's turn, as the template and its format show them.
  std::vector<TokenId> end_tokens() const;

  // Some models have a second template, for conversations with tools.
  void set_tool_use(std::unique_ptr<ChatTemplate> variant) { tool_use_ = std::move(variant); }
  const ChatTemplate& variant(bool has_tools) const { return has_tools && tool_use_ ? *tool_use_ : *this; }

 private:
  std::string apply(Conversation conversation) const;
  std::string try_apply(const char* messages, const char* tools = "[]") const;
  void probe();
  void choose_formats(ReplyFormat told);
  Thinking thinking_after(std::string_view prompt, const Json& continued) const;
  void adapt_content(Json& content) const;

  TemplateTraits traits_;
  const Tokenizer* tokenizer_;
  MediaMarkers markers_;
  Json default_variables_ = Json::object();
  ffi::Owned<ffi::Template> compiled_;
  std::unique_ptr<ChatTemplate> tool_use_;
  bool takes_later_system_ = true;
  bool takes_strings_ = true;
  bool takes_parts_ = false;
  bool takes_tools_ = false;                 // it shows them, and asks for calls in a format that is known
  const ThoughtFormat* thoughts_ = nullptr;  // null if it has none
  const ToolFormat* own_format_ = nullptr;   // as the template writes calls
  const ToolFormat* reply_format_ = default_tool_format();
};

}  // namespace windlass
