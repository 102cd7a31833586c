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
  std::string_view parser_names;    // for --tool-call-parser, with spaces between
  std::string_view opening;         // the tag that ends text and begins a call, if there is one
  std::string_view other_opening;   // a second spelling of it, which is read but never forced
  std::string_view closing;         // what may follow a call
  std::string_view inner_tags;      // others that may be special tokens, with spaces between
  std::string_view end_tokens;      // that end a turn, beside the one that the template shows; with spaces between
  std::string_view before_content;  // what a forced answer that is no call opens with
  std::size_t id_length = 0;        // of a call's id, if it must be so many letters and digits
  const ThoughtFormat* thoughts = &kThinkTags;

  bool (*recognises)(const TemplateTraits& traits) = nullptr;
  // Rewrites a guarded conversation, if the template does not take OpenAI's form of tools, calls and results.
  void (*adapt)(Conversation& conversation, const TemplateTraits& traits) = nullptr;
  // A call as the model would write it.
  std::string (*write)(const std::string& name, const Json& arguments) = nullptr;

  ReplyScanner::State at_reply = nullptr;   // if set, it reads the whole reply, thoughts included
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
extern const ToolFormat kGemmaCalls;
extern const ToolFormat kHarmony;
extern const ToolFormat kMistralList;
extern const ToolFormat kMistralNamed;
extern const ToolFormat kMistralWithIds;
extern const ToolFormat kPhiTagged;
extern const ToolFormat kPhiFunctools;

}  // namespace windlass
