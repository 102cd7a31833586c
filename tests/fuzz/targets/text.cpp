#include <algorithm>
#include <ranges>

#include "server/chat/reply_parser.h"
#include "server/chat/text_stream.h"
#include "server/chat/tool_format.h"
#include "server/support/text.h"
#include "tests/fuzz/targets/targets.h"

namespace windlass::fuzz {
namespace {

using Kind = ReplyPiece::Kind;
using Pieces = std::vector<std::pair<Kind, std::string>>;

constexpr std::array<std::size_t, 3> kCuts{1, 2, 7};

// With neighbours of one kind joined.
Pieces parse_in_cuts(const ReplySyntax& syntax, std::string_view reply, std::size_t cut) {
  ReplyParser parser(syntax);
  Pieces pieces;
  for (bool last = false; !last; reply.remove_prefix(std::min(cut, reply.size()))) {
    last = reply.empty();
    for (const auto& [kind, text] : parser.add(reply.substr(0, cut), last)) {
      if (pieces.empty() || pieces.back().first != kind || kind == Kind::call) pieces.emplace_back(kind, "");
      pieces.back().second += text;
    }
  }
  return pieces;
}

std::string without_spaces(std::string text) {
  std::erase_if(text, [](char letter) { return contains(kWhitespace, {&letter, 1}); });
  return text;
}

void check_reply(const ReplySyntax& syntax, std::string_view input) {
  const std::string reply = to_valid_utf8(input);
  const Pieces whole = parse_in_cuts(syntax, reply, reply.size());
  for (const std::size_t cut : kCuts) require(parse_in_cuts(syntax, reply, cut) == whole, "cuts change nothing");

  int calls = 0;
  std::string content;
  for (const auto& [kind, text] : whole) {
    if (kind == Kind::call) require(text == "get" || text == "get_time", "only known tools are called");
    calls += kind == Kind::call ? 1 : 0;
    require(kind != Kind::arguments || calls > 0, "arguments follow a call");
    require(text == to_valid_utf8(text), "each piece is whole characters");
    content += text;
  }
  require(syntax.parallel_calls || calls <= 1, "there is one call unless more are allowed");
  const bool may_have_headers = syntax.tool_format->at_reply != nullptr && contains(reply, "<|");
  if (calls == 0 && syntax.thinking == Thinking::never && !may_have_headers) {
    require(without_spaces(content) == without_spaces(reply), "what is not a call stays content");
  }
}

void check_stops(const std::vector<std::string>& stops, std::string_view bytes, std::size_t cut) {
  TextStream stream(stops, false);
  std::string sent;
  for (std::size_t at = 0; at < bytes.size() && !stream.stopped_by(); at += cut) {
    const std::string piece = stream.add(bytes.substr(at, cut));
    require(piece == to_valid_utf8(piece), "each piece is whole characters");
    sent += piece;
  }
  const auto is_sent = [&](const std::string& stop) { return contains(sent, stop); };
  require(std::ranges::none_of(stops, is_sent), "no stop string is sent");
  const std::string text = to_valid_utf8(bytes);
  sent += stream.flush();
  require(stream.stopped_by() ? text.starts_with(sent + *stream.stopped_by()) : text == sent, "no text is lost");
}

}  // namespace

void tool_calls(std::string_view input) {
  if (input.empty()) return;
  const auto choice = static_cast<unsigned char>(input.front() - 'a');
  ReplySyntax syntax{.thinking = static_cast<Thinking>(choice / 3 % 3),
                     .tool_names = {"get", "get_time"},
                     .tool_parameters = parse_json(R"({"get": {"properties": {"text": {"type": "string"}}}})"),
                     .parallel_calls = choice / 9 % 2 == 0};
  for (const ToolFormat* format : tool_formats()) {
    syntax.tool_format = format;
    syntax.thoughts = format->thoughts;
    check_reply(syntax, input.substr(1));
  }
}

void stop_strings(std::string_view input) {
  const std::string_view line = input.substr(0, input.find('\n'));
  std::vector<std::string> stops;
  for (const auto part : std::views::split(line, '|')) {
    if (!part.empty()) stops.push_back(to_valid_utf8({part.begin(), part.end()}));
  }
  for (const std::size_t cut : kCuts) check_stops(stops, input.substr(line.size()), cut);
}

}  // namespace windlass::fuzz
