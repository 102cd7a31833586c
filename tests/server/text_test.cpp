#include <gmock/gmock.h>

#include <random>

#include "server/chat/gbnf.h"
#include "server/chat/reply_parser.h"
#include "server/chat/text_stream.h"
#include "server/chat/tool_format.h"
#include "server/support/text.h"

namespace windlass {
namespace {

using Texts = std::vector<std::string>;
using testing::ElementsAre;

const std::string kReplacement = "\uFFFD";

// What each piece releases, and then what is flushed.
Texts stream(const Texts& pieces, const Texts& stops = {}, bool include_stop = false) {
  TextStream text(stops, include_stop);
  Texts released;
  for (const std::string& piece : pieces) {
    if (!text.stopped_by()) released.push_back(text.add(piece));
  }
  released.push_back(text.flush());
  return released;
}

std::string join(const Texts& texts) {
  std::string joined;
  for (const std::string& text : texts) joined += text;
  return joined;
}

Texts cut_at_random(const std::string& text, std::mt19937& random) {
  Texts pieces;
  for (std::size_t at = 0; at < text.size(); at += pieces.back().size())
    pieces.push_back(text.substr(at, 1 + random() % 5));
  return pieces;
}

TEST(TextStream, HoldsACharacterUntilItIsWhole) {
  EXPECT_THAT(stream({"a\xF0\x9F", "\x99", "\x82z"}), ElementsAre("a", "", "🙂z", ""));
}

TEST(TextStream, ReplacesInvalidAndCutOffBytes) {
  EXPECT_EQ(join(stream({"\x80", "a\xE2\x82", "b", "\xF0\x9F"})),
            kReplacement + "a" + kReplacement + "b" + kReplacement);
}

TEST(TextStream, SendsNoPartOfAStopString) {
  EXPECT_THAT(stream({"E", "ND!"}, {"END"}), ElementsAre("", "", ""));
  EXPECT_THAT(stream({"E", "at"}, {"END"}), ElementsAre("", "Eat", ""));
  EXPECT_THAT(stream({"the EN"}, {"END"}), ElementsAre("the ", "EN"));
  EXPECT_THAT(stream({"a E", "ND!"}, {"END"}, true), ElementsAre("a ", "END", ""));
}

TEST(TextStream, StopsAtTheEarliestOfSeveral) { EXPECT_EQ(join(stream({"abcd"}, {"cd", "bc"})), "a"); }

TEST(TextStream, LetsAStopStringPassWhileItMayNotStop) {
  const Texts stops = {"aa"};
  TextStream text(stops, false);
  EXPECT_EQ(text.add("aa", false), "a");
  EXPECT_EQ(text.add("b"), "ab");
  EXPECT_FALSE(text.stopped_by());
}

TEST(TextStream, GivesTheSameTextHoweverItIsCut) {
  const Texts alphabet = {"a", "b", "é", "🙂", "\xE2", "\x82", "\xFF"};
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes;
    for (int count = 0; count < 12; ++count) bytes += alphabet[random() % alphabet.size()];
    const std::string whole = to_valid_utf8(bytes);
    ASSERT_EQ(join(stream(cut_at_random(bytes, random), {"aéa"})), whole.substr(0, whole.find("aéa")));
  }
}

// Consecutive pieces of one kind are joined, as a client joins them.
Texts parse(const Texts& pieces, const ReplySyntax& syntax) {
  constexpr std::array kNames = {"reasoning:", "content:", "call:", "arguments:"};
  ReplyParser parser(syntax);
  Texts parsed;
  for (std::size_t index = 0; index <= pieces.size(); ++index) {
    const bool last = index == pieces.size();
    for (const ReplyPiece& piece : parser.add(last ? "" : pieces[index], last)) {
      const std::string name = kNames.at(static_cast<std::size_t>(piece.kind));
      if (parsed.empty() || !parsed.back().starts_with(name)) parsed.push_back(name);
      parsed.back() += piece.text;
    }
  }
  return parsed;
}

void expect_parse(const ReplySyntax& syntax, const std::string& reply, const Texts& expected) {
  EXPECT_EQ(parse({reply}, syntax), expected) << reply;
  std::mt19937 random(2);
  for (int round = 0; round < 50; ++round) ASSERT_EQ(parse(cut_at_random(reply, random), syntax), expected) << reply;
}

ReplySyntax with_tools(const ToolFormat* format) { return {.tool_format = format, .tool_names = {"get", "get_time"}}; }

TEST(ReplyParser, LeavesAPlainReplyAlone) {
  const std::string reply = R"( <think>a</think><tool_call>{"name": "get"}</tool_call> )";
  expect_parse({}, reply, {"content:" + reply});
}

TEST(ReplyParser, LooksAtALongRunOfWhitespaceOnlyAFewTimes) {
  constexpr std::size_t kRun = 5000;
  for (const ToolFormat* format : tool_formats()) {
    for (const std::string opening : {"", "a", "get\n", "<think>a", "<tool_call>"}) {
      ReplySyntax syntax = with_tools(format);
      syntax.thinking = Thinking::possible;
      ReplyParser parser(syntax);
      std::string text;
      for (std::size_t token = 0; token <= kRun + 1; ++token) {
        const std::string next = token == 0 ? opening : token > kRun ? "z" : " ";
        for (const ReplyPiece& piece : parser.add(next, token > kRun)) text += piece.text;
      }
      EXPECT_THAT(text, testing::EndsWith(std::string(kRun, ' ') + 'z')) << opening;
      EXPECT_LT(parser.examined(), 8 * kRun) << opening;
    }
  }
}

TEST(ReplyParser, SeparatesReasoning) {
  const ReplySyntax possible{.thinking = Thinking::possible};
  expect_parse(possible, "<think>\nso <b>\n</think>\n\nYes ", {"reasoning:so <b>", "content:Yes "});
  expect_parse(possible, "<think>\n\n</think>\n\nYes", {"content:Yes"});
  expect_parse(possible, " <thin ice <think>", {"content: <thin ice <think>"});
  expect_parse(possible, "<thi", {"content:<thi"});
  expect_parse({.thinking = Thinking::begun}, "cut short </thi", {"reasoning:cut short </thi"});
}

TEST(ReplyParser, ReadsTaggedCalls) {
  const ReplySyntax syntax = with_tools(&kTaggedJson);
  expect_parse(syntax,
               "Sure.\n<tool_call>\n{\"name\": \"get\", \"arguments\": {\"a\": \"}\\\"</tool_call>\", \"b\": [{}]}}\n"
               "</tool_call>\n<tool_call>{\"name\": \"get_time\"}</tool_call>\n",
               {"content:Sure.", "call:get", R"(arguments:{"a": "}\"</tool_call>", "b": [{}]})", "call:get_time",
                "arguments:{}"});
  expect_parse(syntax, R"(<tool_call>{"arguments": {"a": 1}, "name": "get"}</tool_call> Done.)",
               {"call:get", R"(arguments:{"a":1})", "content:Done."});
  expect_parse(syntax, R"(<tool_call>{"name": "get", "arguments": "{\"a\": 1}"})",
               {"call:get", R"(arguments:{"a": 1})"});
  expect_parse(syntax, R"(<tool_call>{"name": "get", "arguments": {}</tool_call>)", {"call:get", "arguments:{}"});
}

TEST(ReplyParser, LosesNothingThatIsNotACall) {
  for (const ToolFormat* format : tool_formats()) {
    for (const std::string reply :
         {"a <tool_", "a\n<tool_call>\n{\"name\": \"ge", "<tool_call> is a tag", R"({"name": "Ada", "age": 36})",
          R"(<tool_call>{"name": "other", "arguments": {}}</tool_call>)", "<tool_call>{oops</tool_call>", "get",
          "get\nit"}) {
      expect_parse(with_tools(format), reply, {"content:" + reply});
    }
  }
}

TEST(ReplyParser, KeepsArgumentsThatWereCutShort) {
  expect_parse(with_tools(&kTaggedJson), R"(<tool_call>{"name": "get", "arguments": {"a": "Par)",
               {"call:get", R"(arguments:{"a": "Par)"});
}

TEST(ReplyParser, ReadsBareJsonCalls) {
  expect_parse(with_tools(&kBareJson), R"({"name": "get", "parameters": {"a": 1}}; {"name": "get_time"})",
               {"call:get", R"(arguments:{"a": 1})", "call:get_time", "arguments:{}"});
}

TEST(ReplyParser, ReadsANameOnTheFirstLine) {
  expect_parse(with_tools(&kNamedLine), "get_time\n{\"a\": 1}", {"call:get_time", R"(arguments:{"a": 1})"});
  expect_parse(with_tools(&kNamedLine), "\nHello", {"content:Hello"});
}

ReplySyntax with_typed_tools(const ToolFormat* format) {
  ReplySyntax syntax = with_tools(format);
  syntax.tool_parameters = parse_json(R"({"get": {"$defs": {"count": {"type": "integer"}}, "properties": {
      "text": {"type": "string"}, "count": {"$ref": "#/$defs/count"}, "flag": {"type": "boolean"},
      "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "code": {"enum": ["1", "2"]}}}})");
  return syntax;
}

TEST(ReplyParser, ReadsQwensXml) {
  expect_parse(with_typed_tools(&kQwenXml),
               "Sure.\n\n<tool_call>\n<function=get>\n<parameter=text>\n  \"a\" </b>\n\n</parameter>\n"
               "<parameter=count>\n3\n</parameter>\n</function>\n</tool_call>\n"
               "<tool_call>\n<function=get_time>\n</function>\n</tool_call>",
               {"content:Sure.", "call:get", R"(arguments:{"text": "  \"a\" </b>\n", "count": 3})", "call:get_time",
                "arguments:{}"});
  const std::string unknown = "<tool_call>\n<function=other>\n</function>\n</tool_call>";
  expect_parse(with_tools(&kQwenXml), unknown, {"content:" + unknown});
  expect_parse(with_typed_tools(&kQwenXml), "<tool_call><function=get><parameter=text>\nPar",
               {"call:get", R"(arguments:{"text": "Par)"});
}

TEST(ReplyParser, ReadsGlmsPairs) {
  expect_parse(with_typed_tools(&kGlmPairs),
               "\n<tool_call>get\n<arg_key>text</arg_key>\n<arg_value>\na</arg_value>\n<arg_key>flag</arg_key>"
               "<arg_value>true</arg_value>\n</tool_call><tool_call>get_time</tool_call>",
               {"call:get", R"(arguments:{"text": "\na", "flag": true})", "call:get_time", "arguments:{}"});
}

TEST(ReplyParser, TypesAnUnquotedValueByTheSchema) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"text", "12", R"("12")"},  {"text", "", R"("")"},      {"count", "12", "12"},     {"count", "many", R"("many")"},
      {"flag", "True", "true"},   {"note", "None", "null"},   {"note", "12", R"("12")"}, {"code", "1", R"("1")"},
      {"unlisted", "[1]", "[1]"}, {"unlisted", "a", R"("a")"}};
  for (const ToolFormat* format : {&kQwenXml, &kGlmPairs}) {
    for (const auto& [key, text, json] : cases) {
      expect_parse(with_typed_tools(format), format->write("get", {{key, text}}),
                   {"call:get", "arguments:{\"" + key + "\": " + json + '}'});
    }
  }
}

TEST(ReplyParser, ReadsGranitesList) {
  const std::string list = R"([{"name": "get", "arguments": {"a": "]"}}, {"arguments": {}, "name": "get_time"}])";
  for (const std::string opening : {"<|tool_call|>", "<tool_call>", " "}) {
    expect_parse(with_tools(&kGraniteList), opening + list,
                 {"call:get", R"(arguments:{"a": "]"})", "call:get_time", "arguments:{}"});
  }
  expect_parse(with_tools(&kGraniteList), "[1] says so", {"content:[1] says so"});
}

TEST(ReplyParser, ReadsGemmasNotation) {
  ReplySyntax syntax = with_typed_tools(&kGemmaCalls);
  syntax.thinking = Thinking::possible;
  syntax.thoughts = kGemmaCalls.thoughts;
  expect_parse(syntax,
               "<|channel>thought\nSo.\n<channel|>Sure.<|tool_call>call:get{text:<|\"|>a,\"b}\n<|\"|>,"
               "more:[1.5,{on:true,<|\"|>q<|\"|>:null},[]]}<tool_call|><|tool_call>call:get_time{}<tool_call|>",
               {"reasoning:So.", "content:Sure.", "call:get",
                R"(arguments:{"text": "a,\"b}\n", "more": [1.5, {"on": true, "q": null}, []]})", "call:get_time",
                "arguments:{}"});
  expect_parse(syntax, R"(<|tool_call>call:get{ text: 12, "count": 12, note: "a,b", code:1,x:[no<tool_call|>)",
               {"call:get", R"(arguments:{"text": "12", "count": 12, "note": "a,b", "code": "1", "x": ["no"]})"});
  expect_parse(syntax, "<|tool_call>call:other{}<tool_call|>", {"content:<|tool_call>call:other{}<tool_call|>"});
}

TEST(ReplyParser, ReadsHarmonysMessages) {
  const ReplySyntax syntax = with_tools(&kHarmony);
  const std::string thought = "<|channel|>analysis<|message|>So.<|end|><|start|>assistant";
  expect_parse({.tool_format = &kHarmony}, thought + thought + "<|channel|>final<|message|>Yes ",
               {"reasoning:So.\nSo.", "content:Yes "});
  for (const std::string header :
       {"<|channel|>commentary to=functions.get <|constrain|>json<|message|>",
        " to=functions.get<|channel|>commentary json<|message|>",
        "<|channel|>analysis to=get<|channel|>commentary<|message|> ", "<|channel|>commentary to=functions.get "}) {
    expect_parse(syntax, thought + header + R"({"a": "<|end|>"})",
                 {"reasoning:So.", "call:get", R"(arguments:{"a": "<|end|>"})"});
  }
  expect_parse(syntax, "<|channel|>commentary<|message|>Wait.<|start|>assistant to=functions.get<|message|><|call|>",
               {"content:Wait.", "call:get", "arguments:{}"});
  expect_parse(syntax, "<|channel|>commentary to=functions.other<|message|>{}", {"content:{}"});
  expect_parse(syntax, "<|channel|>final Yes.", {"content:Yes."});
  expect_parse(syntax, "to=5 is it", {"content:to=5 is it"});
  expect_parse(syntax, thought + "<|channel|>commentary to=functions.get", {"reasoning:So."});
}

TEST(ReplyParser, ReadsEachOfMistralsForms) {
  ReplySyntax syntax = with_tools(&kMistralNamed);
  syntax.thinking = Thinking::possible;
  syntax.thoughts = kMistralNamed.thoughts;
  for (const std::string calls :
       {R"([TOOL_CALLS] [{"name": "get", "arguments": {"a": "]"}, "id": "a1B2c3D4e"}, {"name": "get_time"}])",
        R"([TOOL_CALLS]get[CALL_ID]a1B2c3D4e[ARGS]{"a": "]"}[TOOL_CALLS]get_time[CALL_ID]b1B2c3D4e[ARGS]{})",
        R"([TOOL_CALLS]get[ARGS]{"a": "]"}[TOOL_CALLS]get_time{})"}) {
    expect_parse(
        syntax, "[THINK]So.[/THINK]Sure." + calls,
        {"reasoning:So.", "content:Sure.", "call:get", R"(arguments:{"a": "]"})", "call:get_time", "arguments:{}"});
  }
  expect_parse(syntax, "[TOOL_CALLS]other[ARGS]{}", {"content:[TOOL_CALLS]other[ARGS]{}"});
}

TEST(ReplyParser, ReadsPhisLists) {
  const std::string list = R"([{"name": "get", "arguments": {"a": 1}}, {"name": "get_time", "parameters": {}}])";
  for (const ToolFormat* format : {&kPhiTagged, &kPhiFunctools}) {
    for (const std::string& reply : {"<|tool_call|>" + list + "<|/tool_call|>", "functools" + list, list}) {
      expect_parse(with_tools(format), reply, {"call:get", R"(arguments:{"a": 1})", "call:get_time", "arguments:{}"});
    }
    expect_parse(with_tools(format), "import functools\nfunctools[0]", {"content:import functools\nfunctools[0]"});
  }
}

TEST(ReplyParser, DropsTheLeadOnce) {
  expect_parse({.lead = " "}, "  a b", {"content: a b"});
  expect_parse({.lead = " "}, "a b", {"content:a b"});
}

TEST(ReplyParser, EscapesWhatJsonAllowsNoStringToHold) {
  for (const std::string call : {"<tool_call>{\"name\": \"get\", \"arguments\": {\"a\":\"b\nc\t\\\n\"}}",
                                 "<tool_call>{\"arguments\": {\"a\":\"b\nc\t\\\n\"}, \"name\": \"get\"}"}) {
    expect_parse(with_tools(&kTaggedJson), call, {"call:get", R"(arguments:{"a":"b\nc\t\\\n"})"});
  }
}

TEST(ReplyParser, EndsAThoughtAtACallOnlyIfItIsNeverClosed) {
  for (const ToolFormat* format :
       {&kTaggedJson, &kQwenXml, &kGlmPairs, &kGraniteList, &kGemmaCalls, &kMistralNamed, &kPhiTagged}) {
    ReplySyntax syntax = with_tools(format);
    syntax.thinking = Thinking::begun;
    const std::string thought = "The tag " + std::string(format->opening) + " calls.";
    const std::string call = '\n' + format->write("get", Json::object());
    expect_parse(syntax, thought + call, {"reasoning:" + thought, "call:get", "arguments:{}"});
    expect_parse(syntax, thought + call + "</think>No.", {"reasoning:" + thought + call, "content:No."});
  }
}

TEST(ReplyParser, KeepsOnlyTheFirstCallUnlessParallel) {
  ReplySyntax syntax = with_tools(&kTaggedJson);
  syntax.parallel_calls = false;
  expect_parse(syntax, R"(<tool_call>{"name": "get"}</tool_call><tool_call>{"name": "get_time"}</tool_call>)",
               {"call:get", "arguments:{}"});
}

TEST(ReplyParser, GivesTheSameResultForAnyReplyHoweverItIsCut) {
  const Texts alphabet = {"<tool_call>",
                          "</tool_call>",
                          "<think>",
                          "</think>",
                          "{",
                          "}",
                          "\"",
                          "\\",
                          "\n",
                          " ",
                          ";",
                          "<",
                          "get",
                          R"({"name": "get")",
                          R"(, "arguments": )",
                          "<|tool_call|>",
                          "[",
                          "]",
                          ",",
                          "</function>",
                          "<tool_call><function=get>",
                          "<parameter=text>",
                          "<parameter=count>",
                          "</parameter>",
                          "<tool_call>get\n",
                          "<arg_key>text</arg_key>",
                          "<arg_key>count</arg_key>",
                          "<arg_value>",
                          "</arg_value>",
                          "<|tool_call>call:get{",
                          "<tool_call|>",
                          "<|\"|>",
                          "text:",
                          "<|channel>thought",
                          "<channel|>",
                          "<|channel|>analysis",
                          " to=functions.get",
                          "<|message|>",
                          "<|end|>",
                          "<|call|>",
                          "<|start|>assistant",
                          "[TOOL_CALLS]",
                          "[ARGS]",
                          "[THINK]",
                          "[/THINK]",
                          "functools",
                          "<|/tool_call|>"};
  std::mt19937 random(3);
  for (int round = 0; round < 20000; ++round) {
    ReplySyntax syntax = with_typed_tools(tool_formats()[random() % tool_formats().size()]);
    syntax.thinking = static_cast<Thinking>(random() % 3);
    syntax.thoughts = syntax.tool_format->thoughts;
    std::string reply;
    for (int count = 0; count < 8; ++count) reply += alphabet[random() % alphabet.size()];
    ASSERT_EQ(parse(cut_at_random(reply, random), syntax), parse({reply}, syntax)) << reply;
  }
}

TEST(Gbnf, BecomesLark) {
  const std::string gbnf = "# a list\nroot ::= anItem (\",\" anItem){1,2}\nanItem ::= [^/\\]]+\n  | \"#\" .";
  ASSERT_TRUE(is_gbnf(gbnf));
  EXPECT_EQ(trim(gbnf_to_lark(gbnf)),
            "start : rule_an_item ( \",\" rule_an_item ) {1,2}\nrule_an_item : /[^\\/\\]]/ + | \"#\" /(?s:.)/");
  EXPECT_FALSE(is_gbnf(R"(start: "::=")"));
}

}  // namespace
}  // namespace windlass
