#include "server/chat/reply_scanner.h"

#include <algorithm>
#include <utility>

#include "server/chat/tool_format.h"
#include "server/support/text.h"

namespace windlass {

namespace {

using Kind = ReplyPiece::Kind;

// A call in a thought is a draft if the thought is closed later, and ends the thought if it never is.
bool in_thought_or_call(ReplyScanner& scan) {
  if (scan.find_ahead({scan.syntax->thoughts->closing}) != std::string::npos) return scan.go(in_thinking);
  if (!scan.last) return false;
  const ToolFormat& format = *scan.syntax->tool_format;
  scan.in_thought = true;
  return scan.open_call(format.at_call, scan.held.find(format.opening) + format.opening.size());
}

}  // namespace

void JsonNesting::pass(char letter) {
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

void append_to_json_string(std::string& json, char letter) {
  if (static_cast<unsigned char>(letter) >= ' ' && letter != '"' && letter != '\\') return json.push_back(letter);
  const std::string quoted = dump(std::string(1, letter));
  json.append(quoted, 1, quoted.size() - 2);
}

bool ReplyScanner::go(State next, std::size_t consumed, bool then_skip_space) {
  held.erase(0, consumed);
  state = next;
  skip_space = then_skip_space;
  return true;
}

bool ReplyScanner::open_call(State next, std::size_t start) {
  call_start = scanned = start;
  nesting = {};
  return go(next);
}

bool ReplyScanner::abandon_call() {
  if (std::exchange(in_thought, false)) {
    emit(Kind::reasoning, std::string_view(held).substr(0, call_start));
    return go(in_thinking, call_start);
  }
  emit(Kind::content, std::string_view(held).substr(0, scanned));
  return go(in_text, scanned);
}

bool ReplyScanner::awaits(std::string_view text, std::string_view tag) const {
  return !last && text.size() < tag.size() && tag.starts_with(text);
}

std::string_view ReplyScanner::first_tag(std::initializer_list<std::string_view> tags) const {
  return std::ranges::min(tags, {}, [this](std::string_view tag) {
    return tag.empty() ? std::string::npos : std::min(held.find(tag), held.size() - partial_match(held, tag));
  });
}

std::size_t ReplyScanner::find_ahead(std::initializer_list<std::string_view> tags) {
  std::size_t found = std::string::npos;
  std::size_t longest = 0;
  for (const std::string_view tag : tags) {
    found = std::min(found, held.find(tag, scanned));
    longest = std::max(longest, tag.size());
  }
  scanned = found != std::string::npos ? 0 : held.size() - std::min(held.size(), longest);
  return found;
}

bool ReplyScanner::is_tool(std::string_view name) const {
  return std::find(syntax->tool_names.begin(), syntax->tool_names.end(), name) != syntax->tool_names.end();
}

bool ReplyScanner::could_become_tool(std::string_view start) const {
  return std::ranges::any_of(syntax->tool_names, [&](const std::string& name) { return name.starts_with(start); });
}

void ReplyScanner::emit(Kind kind, std::string_view text) {
  if (kind == Kind::call) {
    ++calls;
    in_thought = false;
  }
  const bool unwanted_call = kind >= Kind::call && calls > 1 && !syntax->parallel_calls;
  if (text.empty() || unwanted_call) return;
  pieces.push_back({kind, std::string(text)});
  latest = kind;
}

bool ReplyScanner::emit_all_before(Kind kind, std::string_view tag) {
  const std::string_view text = held;
  const std::size_t found = text.find(tag);
  const bool has_tag = found != std::string_view::npos;
  const std::size_t end = has_tag ? found : text.size() - partial_match(text, tag);
  const std::string_view released = last && !has_tag ? text : trim_right(text.substr(0, end));
  emit(kind, released);
  awaits_word = !has_tag && end == text.size();
  held.erase(0, released.size());
  return has_tag;
}

bool before_thinking(ReplyScanner& scan) {
  const std::string_view start = trim_left(scan.held);
  const std::string_view opening = scan.syntax->thoughts->opening;
  if (start.starts_with(opening)) return scan.go(in_thinking, scan.held.find(opening) + opening.size(), true);
  scan.awaits_word = start.empty();
  return (scan.last || !opening.starts_with(start)) && scan.go(before_answer);
}

bool in_thinking(ReplyScanner& scan) {
  const std::string_view opening = scan.syntax->tool_format->opening;
  const std::string_view closing = scan.syntax->thoughts->closing;
  const bool may_call = !scan.syntax->tool_names.empty() && !opening.empty() && !contains(scan.held, closing);
  if (may_call && scan.first_tag({closing, opening}) == opening) {
    return scan.emit_all_before(Kind::reasoning, opening) && scan.open_call(in_thought_or_call, 0);
  }
  return scan.emit_all_before(Kind::reasoning, closing) &&
         scan.go(before_answer, scan.held.find(closing) + closing.size(), true);
}

bool before_answer(ReplyScanner& scan) {
  return scan.open_call(scan.syntax->tool_names.empty() ? in_text : scan.syntax->tool_format->at_answer, 0);
}

bool in_text(ReplyScanner& scan) {
  const ToolFormat& format = *scan.syntax->tool_format;
  if (scan.syntax->tool_names.empty() || format.opening.empty()) {
    scan.emit(Kind::content, std::exchange(scan.held, {}));
    return false;
  }
  const std::string_view opening = scan.first_tag({format.opening, format.other_opening});
  return scan.emit_all_before(Kind::content, opening) &&
         scan.open_call(format.at_call, scan.held.find(opening) + opening.size());
}

bool pass_closing(ReplyScanner& scan) {
  const std::string_view closing = scan.syntax->tool_format->closing;
  if (scan.held.starts_with(closing)) return scan.go(before_answer, closing.size(), true);
  return !closing.starts_with(scan.held) && scan.go(before_answer);
}

}  // namespace windlass
