#include "server/chat/keyed_call.h"

#include <algorithm>

#include "server/chat/value_forms.h"
#include "server/support/text.h"

namespace windlass {
namespace {

using Kind = ReplyPiece::Kind;

bool before_key(ReplyScanner& scan);

Forms forms_of_argument(const ReplyScanner& scan) {
  return forms_of_member(alternatives_of(*scan.parameters, *scan.parameters), *scan.key, *scan.parameters);
}

std::string_view without_padding(std::string_view value, const KeyedTags& tags) {
  return value.ends_with(tags.padding) ? value.substr(0, value.size() - tags.padding.size()) : value;
}

bool in_text_value(ReplyScanner& scan) {
  const std::string_view held = scan.held;
  const std::string_view closing = scan.keyed_tags->after_value;
  const std::size_t found = held.find(closing);
  const bool ended = found != std::string_view::npos;
  const std::size_t end = ended ? found : held.size() - (scan.last ? 0 : partial_match(held, closing));
  const std::string_view value = without_padding(held.substr(0, end), *scan.keyed_tags);
  std::string escaped;
  for (const char letter : value) append_to_json_string(escaped, letter);
  scan.emit(Kind::arguments, ended ? escaped + '"' : escaped);
  if (ended) return scan.go(before_key, found + closing.size(), true);
  scan.held.erase(0, value.size());
  return false;
}

// Its type is known only once it is whole.
bool in_typed_value(ReplyScanner& scan) {
  const std::string_view closing = scan.keyed_tags->after_value;
  const std::size_t found = scan.find_ahead({closing});
  if (found == std::string::npos && !scan.last) return false;
  const std::string_view text = without_padding(std::string_view(scan.held).substr(0, found), *scan.keyed_tags);
  scan.emit(Kind::arguments, dump(typed_value(forms_of_argument(scan), text)));
  return scan.go(before_key, found == std::string::npos ? found : found + closing.size(), true);
}

bool before_value(ReplyScanner& scan) {
  const KeyedTags& tags = *scan.keyed_tags;
  const std::string_view opening = tags.before_value.empty() ? tags.padding : tags.before_value;
  if (scan.awaits(scan.held, opening)) return false;
  const bool is_text = is_always_text(forms_of_argument(scan));
  if (is_text) scan.emit(Kind::arguments, "\"");
  return scan.go(is_text ? in_text_value : in_typed_value, scan.held.starts_with(opening) ? opening.size() : 0);
}

bool in_key(ReplyScanner& scan) {
  const KeyedTags& tags = *scan.keyed_tags;
  const std::size_t end = scan.find_ahead({tags.after_key});
  if (end == std::string::npos) return false;
  const char* separator = scan.key ? ", " : "";
  scan.key = trim(std::string_view(scan.held).substr(0, end));
  scan.emit(Kind::arguments, separator + dump(*scan.key) + ": ");
  return scan.go(before_value, end + tags.after_key.size(), !tags.before_value.empty());
}

bool before_key(ReplyScanner& scan) {
  const std::string_view opening = scan.keyed_tags->before_key;
  const std::string_view ending = trim(scan.keyed_tags->after_arguments);
  if (scan.held.starts_with(opening)) return scan.go(in_key, opening.size());
  if (scan.awaits(scan.held, opening) || scan.awaits(scan.held, ending)) return false;
  if (opening.starts_with(scan.held)) return false;  // it was cut short
  scan.emit(Kind::arguments, "}");
  return scan.go(scan.syntax->tool_format->after_call, scan.held.starts_with(ending) ? ending.size() : 0, true);
}

bool in_name(ReplyScanner& scan) {
  const std::string_view opening = trim(scan.keyed_tags->before_name);
  std::string_view rest = trim_left(std::string_view(scan.held).substr(scan.call_start));
  scan.awaits_word = rest.empty();
  if (scan.awaits(rest, opening)) return false;
  if (!rest.starts_with(opening)) return scan.abandon_call();
  rest.remove_prefix(opening.size());
  const std::size_t end = rest.find_first_of("<>\n");
  const std::string name(rest.substr(0, end));
  if (end == std::string_view::npos && !scan.last && scan.could_become_tool(name)) return false;
  if (end == std::string_view::npos || !scan.is_tool(name)) return scan.abandon_call();

  scan.emit(Kind::call, name);
  scan.emit(Kind::arguments, "{");
  scan.parameters = &keyword(scan.syntax->tool_parameters, name);
  scan.key.reset();
  scan.scanned = 0;
  return scan.go(before_key, scan.held.size() - rest.size() + end + (rest[end] == '<' ? 0 : 1), true);
}

}  // namespace

bool open_keyed_call(ReplyScanner& scan, const KeyedTags& tags) {
  scan.keyed_tags = &tags;
  return scan.go(in_name);
}

std::string write_keyed_call(const std::string& name, const Json& arguments, const KeyedTags& tags) {
  std::string text(kCallOpen);
  text.append(tags.before_name).append(name).append(tags.after_name);
  const Json members = arguments.is_object() ? arguments : Json::object();
  for (const auto& [key, value] : members.items()) {
    text.append(tags.before_key).append(key).append(tags.after_key);
    if (!tags.before_value.empty()) text.append("\n").append(tags.before_value);
    text.append(tags.padding).append(value.is_string() ? value.get<std::string>() : dump(value));
    text.append(tags.padding).append(tags.after_value).append("\n");
  }
  return text.append(tags.after_arguments).append(kCallClose);
}

void make_arguments_objects(Conversation& conversation, const TemplateTraits& /*traits*/) {
  for (Json& message : conversation.messages) {
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) {
      if (Json& arguments = call["function"]["arguments"]; !arguments.is_object()) arguments = Json::object();
    }
  }
}

}  // namespace windlass
