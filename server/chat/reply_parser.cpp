#include "server/chat/reply_parser.h"

#include <algorithm>
#include <utility>

#include "server/json.h"
#include "server/text.h"

namespace windlass {

using Kind = ReplyPiece::Kind;

void ReplyParser::Nesting::pass(char letter) {
  if (in_string) {
    in_string = escaped || letter != '"';
    escaped = !escaped && letter == '\\';
  } else if (letter == '"') {
    in_string = true;
  } else if (letter == '{' || letter == '[') {
    ++depth;
  } else if (letter == '}' || letter == ']') {
    --depth;
  }
}

ReplyParser::ReplyParser(const ReplySyntax& syntax) : syntax_(&syntax), state_(&ReplyParser::before_answer) {
  if (syntax.thinking == Thinking::possible) go(&ReplyParser::before_thinking);
  if (syntax.thinking == Thinking::begun) go(&ReplyParser::in_thinking, 0, true);
}

std::vector<ReplyPiece> ReplyParser::add(std::string_view text, bool last) {
  held_ += text;
  last_ = last;
  examined_ += text.size();
  if (awaits_word_ && !last && trim_left(text).empty()) return {};
  do {
    awaits_word_ = false;
    examined_ += held_.size();
    if (skip_space_) held_.erase(0, held_.find_first_not_of(kWhitespace));
    if (held_.empty()) break;
    skip_space_ = false;
  } while ((this->*state_)());
  return std::exchange(pieces_, {});
}

bool ReplyParser::go(State state, std::size_t consumed, bool skip_space) {
  held_.erase(0, consumed);
  state_ = state;
  skip_space_ = skip_space;
  return true;
}

void ReplyParser::emit(Kind kind, std::string_view text) {
  if (kind == Kind::call) ++calls_;
  const bool unwanted_call = kind >= Kind::call && calls_ > 1 && !syntax_->parallel_calls;
  if (!text.empty() && !unwanted_call) pieces_.push_back({kind, std::string(text)});
}

// True if the tag was found. It then opens `held_`, after the whitespace that led to it.
bool ReplyParser::emit_all_before(Kind kind, std::string_view tag) {
  const std::string_view text = held_;
  const std::size_t found = text.find(tag);
  const bool has_tag = found != std::string_view::npos;
  const std::size_t end = has_tag ? found : text.size() - partial_match(text, tag);
  const std::string_view released = last_ && !has_tag ? text : trim_right(text.substr(0, end));
  emit(kind, released);
  awaits_word_ = !has_tag && end == text.size();
  held_.erase(0, released.size());
  return has_tag;
}

bool ReplyParser::before_thinking() {
  const std::string_view start = trim_left(held_);
  if (start.starts_with(kThinkOpen)) {
    return go(&ReplyParser::in_thinking, held_.find(kThinkOpen) + kThinkOpen.size(), true);
  }
  awaits_word_ = start.empty();
  return (last_ || !kThinkOpen.starts_with(start)) && go(&ReplyParser::before_answer);
}

bool ReplyParser::in_thinking() {
  return emit_all_before(Kind::reasoning, kThinkClose) &&
         go(&ReplyParser::before_answer, held_.find(kThinkClose) + kThinkClose.size(), true);
}

bool ReplyParser::before_answer() {
  if (syntax_->tool_names.empty() || syntax_->tool_format == ToolFormat::tagged) return go(&ReplyParser::in_content);
  return syntax_->tool_format == ToolFormat::bare_json ? open_call(0) : go(&ReplyParser::in_first_line);
}

bool ReplyParser::in_first_line() {
  const std::size_t end = held_.find('\n');
  if (end == 0) return go(&ReplyParser::in_content, 1);
  const std::string line = held_.substr(0, end);
  const std::size_t next = held_.find_first_not_of(kWhitespace, end);
  if (next == std::string::npos && !last_) {
    const auto could_become = [&](const std::string& name) { return name.starts_with(line); };
    awaits_word_ = end != std::string::npos;
    if (std::ranges::any_of(syntax_->tool_names, could_become)) return false;
  }
  if (next == std::string::npos || held_[next] != '{' || !is_tool(line)) return go(&ReplyParser::in_content);
  emit(Kind::call, line);
  return go(&ReplyParser::in_arguments, next);
}

bool ReplyParser::in_content() {
  if (syntax_->tool_names.empty() || syntax_->tool_format != ToolFormat::tagged) {
    emit(Kind::content, std::exchange(held_, {}));
    return false;
  }
  return emit_all_before(Kind::content, kCallOpen) && open_call(held_.find(kCallOpen) + kCallOpen.size());
}

bool ReplyParser::open_call(std::size_t json_start) {
  json_start_ = scanned_ = json_start;
  nesting_ = {};
  return go(&ReplyParser::in_call_head);
}

bool ReplyParser::is_tool(std::string_view name) const {
  return std::find(syntax_->tool_names.begin(), syntax_->tool_names.end(), name) != syntax_->tool_names.end();
}

// `json` is a whole call, or one whose last member stands in for arguments that are still to come.
bool ReplyParser::take_call(const std::string& json, bool has_arguments) {
  const std::optional<Json> call = try_parse_json(json);
  if (!call || !call->contains("name") || !call->at("name").is_string()) return false;
  const auto& name = call->at("name").get_ref<const std::string&>();
  const auto arguments = call->find(call->contains("arguments") ? "arguments" : "parameters");
  if (!is_tool(name) || (!has_arguments && arguments != std::prev(call->end()))) return false;
  emit(Kind::call, name);
  if (!has_arguments) return true;
  if (arguments == call->end() || arguments->is_null() || *arguments == "") {
    emit(Kind::arguments, "{}");
  } else {
    emit(Kind::arguments, arguments->is_string() ? arguments->get<std::string>() : dump(*arguments));
  }
  return true;
}

// Arguments that follow the name are streamed. Any other shape of call is read once it is whole.
bool ReplyParser::in_call_head() {
  for (; scanned_ < held_.size(); ++scanned_) {
    const char letter = held_[scanned_];
    const bool no_object = nesting_.depth <= 0 && letter != '{' && !contains(kWhitespace, {&letter, 1});
    if (no_object || nesting_.is_broken_by(letter)) break;
    nesting_.pass(letter);
    if (nesting_.in_string) continue;
    const auto json = [this] { return held_.substr(json_start_, scanned_ + 1 - json_start_); };
    if (letter == '{' && nesting_.depth == 2 && take_call(json() + "}}", false)) {
      nesting_ = {};
      return go(&ReplyParser::in_arguments, scanned_);
    }
    if (letter == '}' && nesting_.depth == 0) {
      if (take_call(json(), true)) return go(&ReplyParser::after_call, scanned_ + 1, true);
      break;
    }
  }
  awaits_word_ = true;
  if (scanned_ == held_.size() && !last_) return false;
  emit(Kind::content, std::string_view(held_).substr(0, scanned_));
  return go(&ReplyParser::in_content, scanned_);
}

bool ReplyParser::in_arguments() {
  std::size_t size = 0;
  bool ended = false;
  while (size < held_.size() && !ended) {
    ended = nesting_.is_broken_by(held_[size]);
    if (ended) break;
    nesting_.pass(held_[size++]);
    ended = nesting_.depth == 0;
  }
  emit(Kind::arguments, std::string_view(held_).substr(0, size));
  if (ended) nesting_ = {.depth = syntax_->tool_format == ToolFormat::named_line ? 0 : 1};
  return go(ended ? &ReplyParser::in_call_tail : &ReplyParser::in_arguments, size);
}

bool ReplyParser::in_call_tail() {
  std::size_t size = 0;
  while (size < held_.size() && nesting_.depth > 0 && !nesting_.is_broken_by(held_[size])) nesting_.pass(held_[size++]);
  const bool ended = nesting_.depth == 0 || size < held_.size();
  return go(ended ? &ReplyParser::after_call : &ReplyParser::in_call_tail, size, ended);
}

bool ReplyParser::after_call() {
  const std::string_view ending = syntax_->tool_format == ToolFormat::tagged ? kCallClose : ";";
  if (held_.starts_with(ending)) return go(&ReplyParser::before_answer, ending.size(), true);
  return !ending.starts_with(held_) && go(&ReplyParser::before_answer);
}

}  // namespace windlass
