#include "server/chat/reply_parser.h"

#include <utility>

#include "server/text.h"

namespace windlass {

ReplyParser::ReplyParser(const ReplySyntax& syntax) : scan_{.syntax = &syntax, .state = before_answer} {
  if (syntax.thinking == Thinking::possible) scan_.go(before_thinking);
  if (syntax.thinking == Thinking::begun) scan_.go(in_thinking, 0, true);
  if (syntax.thinking == Thinking::resumed) scan_.go(in_thinking);
}

std::vector<ReplyPiece> ReplyParser::add(std::string_view text, bool last) {
  scan_.held += text;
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
