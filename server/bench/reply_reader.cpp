#include "server/bench/reply_reader.h"

#include <algorithm>

#include "server/support/json.h"
#include "server/support/text.h"

namespace windlass {
namespace {

constexpr std::size_t kOpeningBytes = 2000;
constexpr std::size_t kLongestMessage = 160;

// Null if there is no such member.
const Json& member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::optional<std::int64_t> count(const Json& object, const char* key) {
  const Json& value = member(object, key);
  return value.is_number() ? std::optional(value.get<std::int64_t>()) : std::nullopt;
}

std::string error_message(std::string_view body) {
  const Json parsed = try_parse_json(body).value_or(Json());
  const Json& message = member(member(parsed, "error"), "message");
  return (message.is_string() ? message.get<std::string>() : std::string(trim(body))).substr(0, kLongestMessage);
}

bool has_output(const Json& choice) {
  const auto filled = [](const Json& value) { return !value.empty() && value != ""; };
  const Json& delta = member(choice, "delta");
  return filled(member(choice, "text")) ||
         std::ranges::any_of(std::array{"content", "reasoning", "reasoning_content", "tool_calls"},
                             [&](const char* key) { return filled(member(delta, key)); });
}

}  // namespace

std::optional<double> Outcome::time_per_token() const {
  if (output_tokens < 2) return std::nullopt;
  return (token_times.back() - token_times.front()) / static_cast<double>(output_tokens - 1);
}

void ReplyReader::read(std::string_view bytes, double time) {
  opening_ += bytes.substr(0, kOpeningBytes - opening_.size());
  for (std::size_t end = bytes.find('\n'); end != std::string_view::npos; end = bytes.find('\n')) {
    line_ += bytes.substr(0, end);
    bytes.remove_prefix(end + 1);
    if (line_.starts_with("data:")) read_event(trim(std::string_view(line_).substr(5)), time);
    line_.clear();
  }
  line_ += bytes;
}

void ReplyReader::read_event(std::string_view data, double time) {
  if (data == "[DONE]" || !outcome_.failure.empty()) return;
  const std::optional<Json> event = try_parse_json(data);
  if (!event || !member(*event, "error").is_null()) {
    outcome_.failure = event ? "error event: " + error_message(data) : "an event is not JSON";
    return;
  }
  if (const Json& usage = member(*event, "usage"); usage.is_object()) {
    counted_tokens_ = count(usage, "completion_tokens");
    outcome_.input_tokens = count(usage, "prompt_tokens").value_or(0);
    outcome_.cached_tokens = count(member(usage, "prompt_tokens_details"), "cached_tokens").value_or(0);
  }
  for (const Json& choice : member(*event, "choices")) {
    const bool last = !member(choice, "finish_reason").is_null();
    const bool role = !member(member(choice, "delta"), "role").is_null();
    // An empty chunk is a token whose text is held back, unless it only opens or closes the reply.
    if (has_output(choice) || (last ? outcome_.token_times.empty() : !role)) outcome_.token_times.push_back(time);
    finished_ |= last;
  }
}

Outcome ReplyReader::finish(long status, const std::string& transport_error, double time) {
  if (status != 0 && status != 200) {
    outcome_.failure = "HTTP " + std::to_string(status) + ": " + error_message(opening_);
  } else if (outcome_.failure.empty()) {
    outcome_.failure = transport_error.empty() && !finished_ ? "the stream had no finish_reason" : transport_error;
  }
  outcome_.end_time = time;
  outcome_.output_tokens = counted_tokens_.value_or(std::ssize(outcome_.token_times));
  return std::move(outcome_);
}

}  // namespace windlass
