#include "server/chat/reply_parser.h"

#include <utility>

#include "server/chat/tool_format.h"
#include "server/support/text.h"

namespace windlass {

ReplyParser::ReplyParser(const ReplySyntax& syntax) : scan_{.syntax = &syntax, .state = before_answer} {
  if (syntax.thinking == Thinking::possible) scan_.go(before_thinking);
  if (syntax.thinking == Thinking::begun) scan_.go(in_thinking, 0, true);
  if (syntax.thinking == Thinking::resumed) scan_.go(in_thinking);
  if (syntax.tool_format->at_reply != nullptr) scan_.go(syntax.tool_format->at_reply);
}

std::vector<ReplyPiece> ReplyParser::add(std::string_view text, bool last) {
  const bool has_lead = !text.empty() && !std::exchange(has_begun_, true) && text.starts_with(scan_.syntax->lead);
  scan_.held += text.substr(has_lead ? scan_.syntax->lead.size() : 0);
  scan_.last = last;
  examined_ += text.size();
  if (scan_.awaits_word && !last && trim_left(text).empty()) return {};
  do {
    scan_.awaits_word = false;
    examined_ += scan_.held.size();
    if (scan_.skip_space) scan_.held.erase(0, scan_.held.find_first_not_of(kWhitespace));
    if (scan_.held.empty()) break;
    scan_.skip_space = false;
  } while (scan_.state(scan_));
  return std::exchange(scan_.pieces, {});
}

}  // namespace windlass
