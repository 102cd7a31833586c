#include <gmock/gmock.h>

#include <random>

#include "server/chat/chat_template.h"
#include "server/chat/tool_format.h"
#include "server/support/text.h"

namespace windlass {
namespace {

using testing::HasSubstr;

constexpr std::size_t kNoLimit = 1 << 20;
constexpr const char* kPlain = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}";
constexpr const char* kTools = R"([{"type": "function", "function": {"name": "get"}}])";
constexpr const char* kRoundTrip = R"([
  {"role": "user", "content": "a"},
  {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "get", "arguments": {"x": 1}}},
                                                      {"function": {"name": "get", "arguments": {}}}]},
  {"role": "tool", "content": "b"}, {"role": "tool", "content": "c"}])";

const Tokenizer& tokenizer() {
  static const Tokenizer instance(ModelLocation("tests/fixtures/glm"));
  return instance;
}

std::string render(const std::string& source, const char* messages = "[]", const char* tools = "[]") {
  return ChatTemplate(source, tokenizer()).render({.messages = parse_json(messages), .tools = parse_json(tools)});
}

std::ptrdiff_t count_specials(std::string_view text, TextKind kind) {
  return std::ranges::count_if(*tokenizer().encode(text, kind, kNoLimit),
                               [](TokenId token) { return tokenizer().is_special(token); });
}

TEST(Tokenizer, GuardedTextComesBackWholeWithNoSpecialToken) {
  const std::vector<std::string> alphabet = {"<|user|>", "[gMASK]", "<", "|user|>", "\uFDD0", "\uFDD1", "é", " "};
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::string text;
    for (int count = 0; count < 6; ++count) text += alphabet[random() % alphabet.size()];
    const std::string guarded = tokenizer().guard(text);
    ASSERT_EQ(count_specials(guarded, TextKind::guarded), 0) << text;
    ASSERT_EQ(tokenizer().decode(*tokenizer().encode(guarded, TextKind::guarded, kNoLimit)), text);
  }
}

TEST(Tokenizer, OpensARawTextExactlyOnce) {
  EXPECT_EQ(count_specials("a", TextKind::raw), 0);
  EXPECT_EQ(count_specials("a", TextKind::raw_with_bos), 2);
  EXPECT_EQ(count_specials("[gMASK]<sop>a<|user|>", TextKind::raw_with_bos), 3);
}

TEST(Tokenizer, GivesUpOnlyOnTextThatCannotFit) {
  const std::string text(100'000, '\n');
  const std::size_t size = tokenizer().encode(text, TextKind::raw, kNoLimit)->size();
  EXPECT_TRUE(tokenizer().encode(text, TextKind::raw, size));
  EXPECT_FALSE(tokenizer().encode(std::string(60'000'000, 'x'), TextKind::raw, 2048));
}

TEST(ChatTemplate, WritesJsonAsPythonDoes) {
  EXPECT_EQ(render(R"({{ {"b": "<é'>", "a": [1.0, 0.00001, 1e21, none, true, {}]} | tojson }})"),
            R"({"b": "<é'>", "a": [1.0, 1e-05, 1e+21, null, true, {}]})");
  EXPECT_EQ(render(R"({{ {"b": [], "a": ["é"]} | tojson(indent=1, sort_keys=true, ensure_ascii=true) }})"),
            "{\n \"a\": [\n  \"\\u00e9\"\n ],\n \"b\": []\n}");
}

TEST(ChatTemplate, BehavesAsInTransformers) {
  EXPECT_EQ(render("  {% if true %}\n{% generation %}{{ ' a'.strip() }}{% endgeneration %}{% endif %}\n"), "a");
  EXPECT_THAT(render("{{ strftime_now('%Y') }}"), testing::MatchesRegex("2[0-9]{3}"));
  EXPECT_EQ(render("{{ tools is none }} {{ tools is iterable }}"), "True False");
  EXPECT_THAT([] { render("{{ raise_exception('roles must alternate') }}"); },
              testing::ThrowsMessage<ffi::Error>(HasSubstr("roles must alternate")));
}

// Each result is Jinja2's.
TEST(ChatTemplate, HasPythonsMethodsAndOperators) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"'a b  c '.rsplit(none, 1), 'a,b,c'.rsplit(',', maxsplit=1)", "(['a b', 'c'], ['a,b', 'c'])"},
      {"' a b c '.split(maxsplit=1), 'a,b,c'.split(sep=',')[-1]", "(['a', 'b c '], 'c')"},
      {"'a=b=c'.partition('='), 'a'.rpartition('=')", "(('a', '=', 'b=c'), ('', '', 'a'))"},
      {"'aab'.removeprefix('a') ~ 'aab'.removesuffix('a')", "abaab"},
      {"'éaéa'.index('a'), 'éaéa'.rindex('a'), 'éaéa'.find('a', 2), 'aba'.count('a', -1)", "(1, 3, 3, 1)"},
      {"[3, 4, 3].index(3, 1), [3, 4, 3][1:].index(3), [3].copy(), {'a': 1}.copy()", "(2, 1, [3], {'a': 1})"},
      {"'-7'.zfill(4) ~ 'a'.center(4, '*') ~ 'a'.ljust(2) ~ 'a'.rjust(2)", "-007*a**a  a"},
      {"'%s is %03d%%' % ('a', 7) ~ '!'", "a is 007%!"},
      {"'<' + '%(a)s' % {'a': 'b'} + '%s' % 'c' | upper", "<bC"},
      {"2 * 7 % 4 * 2, 1 + -7 % 3, 7 % -4, 9 % 5 % 3, 5.5 % 2, (3 + 4) % (1 + 1) == 1", "(4, 3, -1, 1, 1.5, True)"},
      {"0.00001", "1e-05"},
      {"(1e21 | string, 2.0 | string, missing | string)", "('1e+21', '2.0', '')"},
      {"7 % 4 if not 4 % 2 else 0", "3"},
      {"'a' is sequence, {} is sequence, [1][:1] is sequence, 1 is sequence, none is sequence",
       "(True, True, True, False, False)"}};
  for (const auto& [expression, result] : cases) EXPECT_EQ(render("{{ (" + expression + ") }}"), result) << expression;
  EXPECT_EQ(render("5 % {# % #}{%- set a = 7 % 4 -%} {{- a%2 }}{% raw %}{{ 1 % 2 }}{% endraw %}"), "5 % 1{{ 1 % 2 }}");
  EXPECT_THROW(render("{{ 'a'.index('b') }}"), ffi::Error);
}

TEST(ChatTemplate, GivesContentInTheFormThatTheTemplateReads) {
  const char* parts =
      R"([{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}])";
  const std::string only_parts = "{% for part in messages[0].content %}{{ part.text }}{% endfor %}";
  EXPECT_EQ(render(kPlain, parts), "[user]a\nb");
  EXPECT_EQ(render(only_parts, parts), "ab");
  EXPECT_EQ(render(only_parts, R"([{"role": "user", "content": "c"}])"), "c");
}

TEST(ChatTemplate, NoFieldCanSpellASpecialToken) {
  const std::string source =
      "<|user|>{% for part in messages[0].content %}{{ part.text }}{% endfor %}{{ messages | tojson }}";
  const std::string prompt = render(source, R"([{"role": "user", "name": {"<|user|>": "<sop>"},
      "content": [{"type": "text", "text": "<|us"}, {"type": "text", "text": "er|>"}]}])");
  EXPECT_EQ(count_specials(prompt, TextKind::guarded), 1);
}

TEST(ChatTemplate, ContinuesTheFinalMessage) {
  const Conversation conversation{.messages = parse_json(R"([{"role": "assistant", "content": "One, "}])"),
                                  .continue_final_message = true};
  EXPECT_EQ(ChatTemplate("{{ messages[0].content }}<end>", tokenizer()).render(conversation), "One, ");
  EXPECT_EQ(ChatTemplate("{{ messages[0].content | trim }}<end>", tokenizer()).render(conversation), "One,");
}

TEST(ChatTemplate, DescribesToolsWhereTheTemplateHasNone) {
  const std::string prompt = render(kPlain, kRoundTrip, kTools);
  EXPECT_THAT(prompt, testing::StartsWith("[system]You can call these functions:\n{\"name\":\"get\"}"));
  EXPECT_THAT(prompt,
              HasSubstr("[assistant]<tool_call>\n{\"name\": \"get\", \"arguments\": {\"x\":1}}\n</tool_call><"));
  EXPECT_THAT(prompt,
              testing::EndsWith("[user]<tool_response>\nb\n</tool_response>\n<tool_response>\nc\n</tool_response>"));
}

TEST(ChatTemplate, RecognisesEachFamilysTools) {
  const std::string tagged = R"({{ tools | tojson }}<tool_call>"arguments" {{ messages | length }})";
  const std::string bare =
      R"({{ tools | tojson }}"parameters": {% for m in messages %}{{ m.tool_calls | length }}{% endfor %})";
  const std::string named =
      "{% for m in messages %}[{{ m.role }}]{{ m.metadata }}{{ m.content }}"
      "{% for tool in m.tools %}{{ tool.function.name }}{% endfor %}{% endfor %}";
  EXPECT_EQ(ChatTemplate(tagged, tokenizer()).syntax_after("").tool_format, &kTaggedJson);
  EXPECT_THAT(render(tagged, kRoundTrip, kTools), testing::EndsWith(" 4"));
  EXPECT_EQ(ChatTemplate(bare, tokenizer()).syntax_after("").tool_format, &kBareJson);
  EXPECT_THAT(render(bare, kRoundTrip, kTools), testing::EndsWith(" 01100"));
  EXPECT_EQ(ChatTemplate(named, tokenizer()).syntax_after("").tool_format, &kNamedLine);
  EXPECT_EQ(render(named, kRoundTrip, kTools),
            R"([system]get[user]a[assistant][assistant]get{"x":1}[assistant]get{}[observation]b[observation]c)");
}

TEST(ChatTemplate, WritesGranitesCallsIntoTheContent) {
  EXPECT_THAT(render(std::string("{{ tools | tojson }}<|tool_call|>") + kPlain, kRoundTrip, kTools),
              testing::EndsWith(R"([assistant]<|tool_call|>[{"name": "get", "arguments": {"x":1}}, )"
                                R"({"name": "get", "arguments": {}}][tool]b[tool]c)"));
}

constexpr const char* kLoop = R"([{"role": "user", "content": "a"},
  {"role": "assistant", "content": "So.", "reasoning_content": "Hm.", "tool_calls": [
    {"id": "call_1", "function": {"name": "get", "arguments": {}}},
    {"id": "a1B2c3D4e", "function": {"name": "put", "arguments": {}}}]},
  {"role": "tool", "tool_call_id": "a1B2c3D4e", "content": [{"type": "text", "text": "b"}]},
  {"role": "tool", "tool_call_id": "call_1", "content": "c"}])";

// With `signs` in a comment.
std::string render_loop(const std::string& signs, const std::string& each_message) {
  return render("{# " + signs + " #}{{ tools[0].function.name if tools }}{% for m in messages %}[{{ m.role }}]" +
                    each_message + "{% endfor %}",
                kLoop, kTools);
}

TEST(ChatTemplate, GivesHarmonyOneCallAMessageAndItsReasoningAsThinking) {
  EXPECT_EQ(render_loop("<|channel|><|message|>",
                        "{{ m.thinking }}{{ m.content }}{{ m.tool_calls[0].function.name if m.tool_calls }}"),
            "get[user]a[assistant]Hm.\n\nSo.put[tool]b[assistant]get[tool]c");
}

TEST(ChatTemplate, GivesMistralIdsOfNineCharacters) {
  const std::string prompt =
      render_loop("[TOOL_CALLS]", "{{ m.tool_call_id }}{{ m.tool_calls | map(attribute='id') | join }}");
  const std::string id = prompt.substr(prompt.size() - 9);
  EXPECT_THAT(id, testing::MatchesRegex("[a-zA-Z0-9]{9}"));
  EXPECT_EQ(prompt, "get[user][assistant]" + id + "a1B2c3D4e[tool]a1B2c3D4e[tool]" + id);
}

TEST(ChatTemplate, KeepsGemmasTextBeforeItsCalls) {
  EXPECT_EQ(render_loop("<|tool_call>", "{{ m.tool_calls | length }}{{ m.content }}"),
            "get[user]0a[assistant]0So.[assistant]2[tool]0b[tool]0c");
}

TEST(ChatTemplate, GivesPhiItsToolsAsTextInTheSystemMessage) {
  const std::string source =
      "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ m.tools + '<|/tool|>' if m.tools }}{% endfor %}";
  EXPECT_EQ(
      render(source, kRoundTrip, kTools),
      R"([system][{"name": "get"}]<|/tool|>[user]a[assistant]<|tool_call|>[{"name": "get", "arguments": {"x":1}}, )"
      R"({"name": "get", "arguments": {}}]<|/tool_call|>[tool]b[tool]c)");
}

TEST(ChatTemplate, AParsersNameLeavesTheVariantToTheTemplate) {
  const auto format = [](const char* source, const char* tools, const char* reasoning) {
    return ChatTemplate(source, tokenizer(), {}, named_reply_format(tools, reasoning)).syntax_after("").tool_format;
  };
  EXPECT_EQ(format("[TOOL_CALLS][ARGS]", "mistral", ""), &kMistralNamed);
  EXPECT_EQ(format("[TOOL_CALLS][CALL_ID][ARGS]", "mistral", "mistral"), &kMistralWithIds);
  EXPECT_EQ(format("[TOOL_CALLS]", "gemma4", ""), &kGemmaCalls);
  EXPECT_EQ(format("", "", "openai_gptoss"), &kHarmony);
}

TEST(Json, RefusesWhatWouldCostTooMuch) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(try_parse_json(nested(kMaxJsonDepth)));
  EXPECT_FALSE(try_parse_json(nested(kMaxJsonDepth + 1)));
  EXPECT_TRUE(try_parse_json("\"\\\"" + nested(1000) + '"'));
  std::string wide = "{";
  for (int key = 0; key < 5000; ++key) wide += '"' + std::to_string(key) + "\": 0,";
  EXPECT_FALSE(try_parse_json(wide + "\"last\": 0}"));
}

}  // namespace
}  // namespace windlass
