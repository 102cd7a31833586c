#include "server/chat/json_call.h"

#include "server/support/text.h"

namespace windlass {
namespace {

using Kind = ReplyPiece::Kind;

std::string call_head(const std::string& name, const char* key) {
  return "{\"name\": " + dump(name) + ", \"" + key + "\": ";
}

// Models write newlines and tabs raw in strings, where JSON allows none.
void pass_and_copy(JsonNesting& nesting, char letter, std::string& json) {
  if (nesting.in_string && static_cast<unsigned char>(letter) < ' ') {
    if (nesting.escaped) json += '\\';
    append_to_json_string(json, letter);
  } else {
    json += letter;
  }
  nesting.pass(letter);
}

std::string mended(std::string_view text) {
  JsonNesting nesting;
  std::string json;
  for (const char letter : text) pass_and_copy(nesting, letter, json);
  return json;
}

// `json` is a whole call, or one whose last member stands in for arguments that are still to come.
bool take_call(ReplyScanner& scan, const std::string& json, bool has_arguments) {
  const std::optional<Json> call = try_parse_json(mended(json));
  if (!call || !call->contains("name") || !call->at("name").is_string()) return false;
  const auto& name = call->at("name").get_ref<const std::string&>();
  const auto arguments = call->find(call->contains("arguments") ? "arguments" : "parameters");
  if (!scan.is_tool(name) || (!has_arguments && arguments != std::prev(call->end()))) return false;
  scan.emit(Kind::call, name);
  if (!has_arguments) return true;
  if (arguments == call->end() || arguments->is_null() || *arguments == "") {
    scan.emit(Kind::arguments, "{}");
  } else {
    scan.emit(Kind::arguments, arguments->is_string() ? mended(arguments->get<std::string>()) : dump(*arguments));
  }
  return true;
}

bool in_call_tail(ReplyScanner& scan) {
  const std::string& held = scan.held;
  JsonNesting& nesting = scan.nesting;
  std::size_t size = 0;
  while (size < held.size() && nesting.depth > 0 && !nesting.is_broken_by(held[size])) nesting.pass(held[size++]);
  const bool ended = nesting.depth == 0 || size < held.size();
  return scan.go(ended ? scan.syntax->tool_format->after_call : in_call_tail, size, ended);
}

template <int Wrappers>
bool in_arguments(ReplyScanner& scan) {
  std::size_t size = 0;
  bool ended = false;
  std::string json;
  while (size < scan.held.size() && !ended) {
    ended = scan.nesting.is_broken_by(scan.held[size]);
    if (ended) break;
    pass_and_copy(scan.nesting, scan.held[size++], json);
    ended = scan.nesting.depth == 0;
  }
  scan.emit(Kind::arguments, json);
  if (ended) scan.nesting = {.depth = Wrappers};
  return scan.go(ended ? in_call_tail : scan.state, size);
}

}  // namespace

bool open_json_arguments(ReplyScanner& scan, std::size_t start, bool is_wrapped) {
  scan.nesting = {};
  return scan.go(is_wrapped ? in_arguments<1> : in_arguments<0>, start);
}

// Arguments that follow the name are streamed. Any other shape of call is read once it is whole.
bool in_json_call(ReplyScanner& scan) {
  JsonNesting& nesting = scan.nesting;
  for (; scan.scanned < scan.held.size(); ++scan.scanned) {
    const char letter = scan.held[scan.scanned];
    const bool no_object = nesting.depth <= 0 && letter != '{' && !contains(kWhitespace, {&letter, 1});
    if (no_object || nesting.is_broken_by(letter)) break;
    nesting.pass(letter);
    if (nesting.in_string) continue;
    const auto json = [&] { return scan.held.substr(scan.call_start, scan.scanned + 1 - scan.call_start); };
    if (letter == '{' && nesting.depth == 2 && take_call(scan, json() + "}}", false)) {
      return open_json_arguments(scan, scan.scanned, true);
    }
    if (letter == '}' && nesting.depth == 0) {
      if (take_call(scan, json(), true)) return scan.go(scan.syntax->tool_format->after_call, scan.scanned + 1, true);
      break;
    }
  }
  scan.awaits_word = true;
  return (scan.scanned < scan.held.size() || scan.last) && scan.abandon_call();
}

bool before_json_list(ReplyScanner& scan) {
  const std::size_t next = scan.held.find_first_not_of(kWhitespace, scan.call_start);
  scan.awaits_word = next == std::string::npos;
  if (next == std::string::npos) return scan.last && scan.abandon_call();
  return scan.open_call(in_json_call, scan.held[next] == '[' ? next + 1 : next);
}

bool after_list_item(ReplyScanner& scan) {
  if (!scan.held.starts_with(',')) return pass_closing(scan);
  scan.go(in_json_call, 1, true);
  scan.call_start = scan.scanned = 0;
  scan.nesting = {};
  return true;
}

std::string write_json_list(const Json& calls) {
  std::vector<std::string> items;
  for (const Json& call : calls) {
    const Json& function = call.at("function");
    items.push_back(write_json_call(function.at("name").get<std::string>(), function.at("arguments"), "arguments"));
  }
  return '[' + join(items, ", ") + ']';
}

std::string json_list_rule(GrammarWriter& writer) {
  return lark_literal("[") + writer.repeated(json_call_rule(writer, "arguments"), ", ") + lark_literal("]");
}

std::string write_json_call(const std::string& name, const Json& arguments, const char* key) {
  return call_head(name, key) + dump(arguments) + '}';
}

std::string json_call_rule(GrammarWriter& writer, const char* key, const char* before, const char* after) {
  return writer.any_call([&](const CallableTool& tool) {
    return lark_literal(before + call_head(tool.name, key)) + writer.json_arguments(tool) +
           lark_literal(std::string("}") + after);
  });
}

}  // namespace windlass
