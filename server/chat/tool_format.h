// One way of writing tool calls. Each is a file in formats/, and an entry of tool_formats().
#pragma once

#include "server/chat/chat_template.h"
#include "server/chat/grammar.h"
#include "server/chat/reply_scanner.h"

namespace windlass {

// Expressions in Lark.
struct CallGrammar {
  std::string calls;
  std::string text_or_calls;
};

struct ToolFormat {
  std::string_view parser_names;  // for --tool-call-parser, with spaces between
  std::string_view opening;       // the tag that ends text and begins a call, if there is one
  std::string_view closing;       // what may follow a call
  std::string_view inner_tags;    // others that may be special tokens, with spaces between

  bool (*recognises)(const TemplateTraits& traits) = nullptr;
  // Rewrites a guarded conversation, if the template does not take OpenAI's form of tools, calls and results.
  void (*adapt)(Conversation& conversation, const TemplateTraits& traits) = nullptr;
  // A call as the model would write it.
  std::string (*write)(const std::string& name, const Json& arguments) = nullptr;

  ReplyScanner::State at_answer = in_text;  // where an answer begins, and once a call is closed
  ReplyScanner::State at_call = nullptr;    // with `scanned` just past the opening tag
  ReplyScanner::State after_call = pass_closing;

  CallGrammar (*grammar)(GrammarWriter& writer) = nullptr;
};

extern const ToolFormat kTaggedJson;
extern const ToolFormat kBareJson;
extern const ToolFormat kNamedLine;
extern const ToolFormat kQwenXml;
extern const ToolFormat kGlmPairs;
extern const ToolFormat kGraniteList;

}  // namespace windlass
