// Grammars, walked token by token as a model would, and read back by the parser.
#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "server/chat/constraint.h"
#include "server/chat/reply_parser.h"
#include "server/chat/text_stream.h"
#include "server/chat/tool_format.h"
#include "server/support/text.h"

namespace windlass {
namespace {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;

constexpr TokenId kEnd = 256;

// A token for each byte, under its value, and then the special ones.
Tokenizer byte_tokenizer(bool has_special_tags) {
  Json vocabulary;
  for (int byte = 0; byte < kEnd; ++byte) {
    std::array<char, 8> name{};
    std::snprintf(name.data(), name.size(), "<0x%02X>", byte);
    vocabulary[name.data()] = byte;
  }
  Json tags = Json::array();
  for (const ToolFormat* format : has_special_tags ? tool_formats() : std::vector<const ToolFormat*>()) {
    for (const std::string_view text :
         {format->opening, format->closing, format->inner_tags, format->thoughts->opening, format->thoughts->closing}) {
      for (const std::string_view piece : split_at_brackets(text)) {
        if (piece.size() > 2 && contains("<[", piece.substr(0, 1))) tags.push_back(piece);
      }
    }
  }
  const fs::path folder = fs::path(testing::TempDir()) / random_id("bytes");
  fs::create_directories(folder);
  const Json model = {{"type", "BPE"}, {"byte_fallback", true}, {"vocab", vocabulary}, {"merges", Json::array()}};
  std::ofstream(folder / "tokenizer.json") << Json{{"decoder", {{"type", "ByteFallback"}}}, {"model", model}};
  std::ofstream(folder / "tokenizer_config.json") << Json{{"eos_token", "<eos>"}, {"extra_special_tokens", tags}};
  Tokenizer tokenizer(folder);
  fs::remove_all(folder);
  return tokenizer;
}

class Walker {
 public:
  explicit Walker(bool has_special_tags = false)
      : tokenizer_(byte_tokenizer(has_special_tags)), compiler_(tokenizer_, tokenizer_.size(), {kEnd}) {}

  void follow(const ReplyRules& rules, const ReplySyntax& syntax = {}) { grammar_ = compiler_.compile(rules, syntax); }

  bool accepts(const std::string& text) {
    const auto constraint = compiler_.start(grammar_);
    const std::vector<TokenId> tokens = tokenizer_.encode(text, TextKind::raw, SIZE_MAX / 8).value();
    for (const TokenId token : tokens) {
      if (std::ranges::count(allowed(*constraint), token) == 0) return false;
      constraint->advance(token);
    }
    return std::ranges::count(allowed(*constraint), kEnd) > 0;
  }

  // Reads `text`, having guessed at its next few tokens, of which the last may be wrong.
  void expect_same_masks_with_guesses(const std::string& text) {
    const auto plain = compiler_.start(grammar_);
    const auto guessing = compiler_.start(grammar_);
    const std::vector<TokenId> tokens = tokenizer_.encode(text, TextKind::raw, SIZE_MAX / 8).value();
    const auto take = [&](TokenId token) {
      plain->advance(token);
      allowed(*plain);
    };
    take(tokens.front());
    guessing->advance(tokens.front());
    for (auto next = tokens.begin() + 1; tokens.end() - next > 4;) {
      std::vector<TokenId> guesses(next, next + 1 + static_cast<int>(random_() % 4));
      const auto right = static_cast<int>(guesses.size() - random_() % 2);
      if (right < std::ssize(guesses)) guesses.back() = random_() % 2 == 0 ? '~' : 0;
      guessing->look_ahead(guesses);
      ASSERT_EQ(allowed(*guessing), allowed(*plain));
      const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
      if (guesses.back() == 0) {
        EXPECT_TRUE(guessing->mask_after(right + 1, deadline).empty());
      }
      for (int count = 1; count <= right; ++count) {
        take(next[count - 1]);
        ASSERT_TRUE(std::ranges::equal(guessing->mask_after(count, deadline), plain->mask()));
      }
      take(next[right]);
      for (int count = 0; count <= right; ++count) guessing->advance(*next++);
    }
  }

  // A random reply, which ends soon and takes `favourite` whenever it may.
  std::string generate(char favourite = '\0') {
    const auto constraint = compiler_.start(grammar_);
    std::string text;
    while (text.size() < 4000) {
      const std::vector<TokenId> tokens = allowed(*constraint);
      if (tokens.empty()) break;
      std::vector<double> weights;
      for (const TokenId token : tokens) {
        const bool closes = token >= kEnd || contains("\"}]@.", std::string(1, static_cast<char>(token)));
        weights.push_back(token == favourite && token != 0 ? 1e9 : closes ? 20 : 1);
      }
      const TokenId token = tokens[std::discrete_distribution<std::size_t>(weights.begin(), weights.end())(random_)];
      if (token == kEnd) return text;
      text += tokenizer_.bytes(token);
      constraint->advance(token);
    }
    ADD_FAILURE() << "the reply did not end: " << text.substr(0, 300);
    return text;
  }

 private:
  std::vector<TokenId> allowed(TokenConstraint& constraint) const {
    while (!constraint.wait_for_mask(std::chrono::steady_clock::now() + std::chrono::minutes(1))) {
    }
    const std::span<const std::uint32_t> mask = constraint.mask();
    std::vector<TokenId> tokens;
    for (TokenId token = 0; !mask.empty() && token < tokenizer_.size(); ++token) {
      if ((mask[token / 32] >> token % 32 & 1U) != 0) tokens.push_back(token);
    }
    return tokens;
  }

  Tokenizer tokenizer_;
  GrammarCompiler compiler_;
  std::shared_ptr<CompiledGrammar> grammar_;
  std::mt19937 random_{1};
};

Json schemas(const char* file) { return read_json_file(fs::path("tests/fixtures/schemas") / file); }

void expect_language(const ReplyRules& rules, const Texts& accepted, const Texts& refused,
                     const ReplySyntax& syntax = {}) {
  Walker walker(true);
  walker.follow(rules, syntax);
  for (const std::string& text : accepted) EXPECT_TRUE(walker.accepts(text)) << text.substr(0, 200);
  for (const std::string& text : refused) EXPECT_FALSE(walker.accepts(text)) << text.substr(0, 200);
}

void expect_schema(const Json& schema, const Texts& accepted, const Texts& refused) {
  SCOPED_TRACE(dump(schema));
  expect_language({schema_grammar(schema)}, accepted, refused);
}

void expect_pattern(const char* pattern, Texts accepted, Texts refused) {
  for (Texts* texts : {&accepted, &refused}) {
    for (std::string& text : *texts) text = dump(text);
  }
  expect_schema({{"type", "string"}, {"pattern", pattern}}, accepted, refused);
}

TEST(Constraint, LooksAheadPastGuessesWithoutBeingMovedByThem) {
  Walker walker;
  walker.follow({schema_grammar(parse_json(R"({"type": "array", "items": {"type": "object"}})"))});
  for (int round = 0; round < 10; ++round)
    walker.expect_same_masks_with_guesses(R"([{"rope":[1.5,true,"a long line"]},{"drum":{"turns":40}},{},{}])");
}

TEST(Schema, TakesWhatZodAndPydanticWrite) {
  const Json cases = schemas("reply_schemas.json");
  expect_schema(cases["record"], {R"({"open":{"a":true,"b":false}})"}, {R"({"open":{"a":1}})"});
  expect_schema(cases["optional"], {R"({"open":true})"}, {R"({"open":1})", "{}"});
  expect_schema(cases["path_format"], {R"({"file":"/a b"})"}, {R"({"file":1})"});
  expect_schema(cases["union_with_default_tags"], {R"({"boat":{"kind":"motor","fuelled":true}})"},
                {R"({"boat":{"kind":"sail","fuelled":true}})", R"({"boat":{"reefed":true,"fuelled":true}})"});
  expect_schema(parse_json(R"({"$defs": {"Side": {"enum": ["port", "stern"]}}, "type": "object", "deprecated": true,
                    "propertyNames": {"$ref": "#/$defs/Side"}, "additionalProperties": {"type": "integer"}})"),
                {R"({"stern":1})"}, {R"({"bow":1})", R"({"port":"a"})"});
  expect_schema(parse_json(R"({"type": "object", "propertyNames": {"type": "string", "minLength": 2}})"),
                {R"({"ab":1})"}, {R"({"a":1})"});
  expect_schema(parse_json(R"({"oneOf": [{"$ref": "#/$defs/Leaf"}, {"$ref": "#/$defs/Fork"}], "$defs": {
      "Leaf": {"type": "object", "properties": {"is": {"const": "leaf"}}},
      "Fork": {"type": "object", "properties": {"is": {"const": "fork"}, "next": {"$ref": "#"}}}}})"),
                {R"({"is":"fork","next":{"is":"leaf"}})"}, {"{}"});
  expect_schema(parse_json(R"({"type": "integer", "minimum": -9007199254740991, "maximum": 18446744073709551615})"),
                {"-9007199254740991", "1234567890123456789"}, {"-9007199254740992", "18446744073709551616"});
  expect_schema(parse_json(R"({"type": "number", "minimum": 0, "maximum": 1.7976931348623157e308})"), {"2.5"}, {"-1"});
}

TEST(Schema, TakesPatternsAsJavaScriptAndPythonReadThem) {
  expect_pattern(R"(^(?!\.)(?!.*\.\.)([\w'+\-\.]*)[\w+-]@([a-z0-9][a-z0-9\-]*\.)+[a-z]{2,}$)", {"a.b@sea.test"},
                 {".a@sea.test", "a..b@sea.test", "a@sea"});
  expect_pattern(R"(^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$)", {"-1.5", ".5"}, {"-", "", "+.", "a"});
  expect_pattern(R"(^(?=.*\d)(?!.* )(?!root).{3,}$)", {"ab1", "roo1"}, {"abc", "a 1", "root1", "a1"});
  expect_pattern(R"(^{[\w-.[]+}\/a{2}$)", {"{a-.[}/aa"}, {"{a}/a", "{,}/aa"});
  EXPECT_THROW(expect_pattern(R"(^(a)\1$)", {}, {}), ffi::Error);
}

TEST(Schema, LeavesNoCommaThatNothingListedCanFollow) {
  Json cases = schemas("comma_schemas.json");
  cases["inherited"] =
      parse_json(R"({"$defs": {"Light": {"properties": {"lit": {"type": "boolean"}}, "required": ["lit"]}},
      "type": "object", "allOf": [{"$ref": "#/$defs/Light"}, {"properties": {"on": {"const": 1}}, "required": ["on"]}]})");
  for (const char* pattern : {"^l[i]t$", "^(?:lit|l(i)t)$|^lit$"}) {
    cases[pattern] = cases["pattern_of_a_listed_key"];
    cases[pattern]["patternProperties"] = {{pattern, {{"type", "boolean"}}}};
  }
  expect_schema(parse_json(R"({"patternProperties": {"^[a-c]x?$": {"const": 1}}, "additionalProperties": false})"),
                {R"({"ax":1,"c":1})"}, {R"({"d":1})", R"({"b":2})"});
  Walker walker;
  for (const auto& [name, schema] : cases.items()) {
    walker.follow({schema_grammar(schema)});
    const Json reply = Json::parse(walker.generate(','));
    EXPECT_EQ(reply.flatten().size(), name == "inherited" ? 2 : 1) << reply;
  }
  expect_schema(parse_json(R"({"properties": {"a": {}, "any": {"type": "object"}}, "additionalProperties": true})"),
                {R"({"a":1,"any":{"x":1},"b":2})"}, {});
}

TEST(Gbnf, RulesThatEndInEachOtherLastALongReply) {
  std::string text;
  for (int count = 0; count < 1500; ++count) text += "ab,";
  const char* grammar = R"gbnf(root ::= "(" list ")"
                               list ::= "a" item | ""
                               item ::= "b" rest | "[" list "]" rest
                               rest ::= ("," list)?)gbnf";
  expect_language({written_grammar(grammar)}, {'(' + text + ')', "()", "(a[ab],ab)"}, {"(a)", "(b)", "(ab,b)", "(a[)"});
}

// Each call's arguments, parsed.
std::vector<Json> calls_in(const std::string& reply, const ReplySyntax& syntax) {
  Texts arguments;
  for (const auto& [kind, text] : ReplyParser(syntax).add(to_valid_utf8(reply), true)) {
    EXPECT_NE(kind, ReplyPiece::Kind::content) << reply;
    if (kind == ReplyPiece::Kind::call) arguments.emplace_back();
    if (kind == ReplyPiece::Kind::arguments) arguments.back() += text;
  }
  std::vector<Json> calls;
  for (const std::string& text : arguments) calls.push_back(try_parse_json(text).value_or(reply));
  EXPECT_FALSE(calls.empty()) << reply;
  return calls;
}

ReplySyntax syntax_of(const ToolFormat* format, const Json& parameters) {
  return {.thinking = format->at_reply != nullptr ? Thinking::possible : Thinking::never,
          .tool_format = format,
          .tool_names = {"order"},
          .tool_parameters = {{"order", parameters}},
          .parallel_calls = false,
          .thoughts = format->thoughts};
}

TEST(ForcedCall, FitsItsSchemaInEveryFormat) {
  const Json parameters = parse_json(R"({"required": ["code", "size", "dc:count", "crew"], "properties": {
      "code": {"type": "string", "minLength": 2, "maxLength": 4},
      "size": {"anyOf": [{"enum": ["1", "large"]}, {"type": "null"}]},
      "note": {"type": "boolean"}, "dc:count": {"type": "integer", "minimum": 1, "maximum": 9},
      "crew": {"type": "array", "items": {"$ref": "#/$defs/hand"}, "minItems": 1, "maxItems": 2}},
      "$defs": {"hand": {"type": "object", "properties": {"id": {"enum": ["7"]}}, "required": ["id"]}}})");
  for (const bool has_special_tags : {false, true}) {
    Walker walker(has_special_tags);
    for (const ToolFormat* format : tool_formats()) {
      ReplySyntax syntax = syntax_of(format, parameters);
      // Where tags are text, a random thought would never end.
      syntax.thinking = has_special_tags && !format->opening.empty() ? Thinking::possible : Thinking::never;
      if (has_special_tags && format->at_reply != nullptr) syntax.thinking = Thinking::possible;
      syntax.parallel_calls = has_special_tags;
      walker.follow({.tools = {{"order", parameters, true}}, .must_call = true}, syntax);
      for (int round = 0; round < 4; ++round) {
        for (Json& call : calls_in(walker.generate(), syntax)) {
          SCOPED_TRACE(std::string(format->parser_names) + ' ' + dump(call));
          ASSERT_TRUE(call.is_object());
          call.erase("note");
          EXPECT_EQ(call.size(), 4);
          EXPECT_THAT(std::ranges::count_if(call["code"].get<std::string>(), std::not_fn(continues_character)),
                      testing::AnyOf(2, 3, 4));
          EXPECT_TRUE(call["size"] == "1" || call["size"] == "large" || call["size"].is_null());
          EXPECT_TRUE(call["dc:count"] >= 1 && call["dc:count"] <= 9);
          EXPECT_THAT(dump(call["crew"]), testing::AnyOf(R"([{"id":"7"}])", R"([{"id":"7"},{"id":"7"}])"));
        }
      }
    }
  }
}

TEST(ForcedCall, EnforcesWhatItCanOfASchemaThatIsNotStrict) {
  Json cases = schemas("tool_schemas.json");
  cases["malformed"] = parse_json(R"({"required": ["a", "b"], "properties": {"a": {"type": "boolean", "required": true},
      "b": {"type": "int", "enum": [1], "$ref": "#/$defs/missing"}, "c": {"pattern": "([", "maxLength": 1}}})");
  Walker walker(true);
  for (const ToolFormat* format : std::array{&kTaggedJson, &kGlmPairs, &kGemmaCalls}) {
    for (const auto& [name, schema] : cases.items()) {
      SCOPED_TRACE(std::string(format->parser_names) + ' ' + name);
      const ReplySyntax syntax = syntax_of(format, schema);
      walker.follow({.tools = {{"order", schema}}, .must_call = true}, syntax);
      const Json call = calls_in(walker.generate(), syntax).at(0);
      ASSERT_TRUE(call.is_object()) << call;
      for (const Json& key : schema.value("required", Json())) EXPECT_TRUE(call.contains(key)) << call;
      EXPECT_TRUE(call.value("a", Json(true)).is_boolean() && call.value("n", Json(0)).is_number_integer()) << call;
      if (format != &kTaggedJson || !call.contains("to")) continue;
      EXPECT_THAT(call["to"].get<std::string>(), testing::MatchesRegex(R"([a-z][a-z-]*@[a-z]+\.test|\{[a-z]+\})"));
    }
  }
  EXPECT_THROW(walker.follow({.tools = {{"order", cases["malformed"], true}}, .must_call = true}), ffi::Error);
}

TEST(ForcedCall, IsWrittenAsEachTemplateWritesIt) {
  const Json parameters = parse_json(R"({"properties": {"to": {"type": "string"}, "at": {"type": "array"}}})");
  const std::string json = R"({"to": "sea", "at": [1]})";
  const std::string item = R"({"name": "order", "arguments": )" + json + '}';
  const std::vector<std::pair<const ToolFormat*, std::string>> replies = {
      {&kGemmaCalls, R"(<|tool_call>call:order{at:[1,{a:null}],to:<|"|>a,"b}<|"|>}<tool_call|>)"},
      {&kHarmony, " to=functions.order<|channel|>commentary json<|message|>" + json},
      {&kHarmony,
       "<|channel|>analysis<|message|>So.<|end|><|start|>assistant"
       "<|channel|>commentary to=functions.order <|constrain|>json<|message|>" +
           json},
      {&kMistralList, "[TOOL_CALLS] [" + item + ']'},
      {&kMistralNamed, "[TOOL_CALLS]order[ARGS]" + json},
      {&kMistralWithIds, "[TOOL_CALLS]order[CALL_ID]a1B2c3D4e[ARGS]" + json},
      {&kPhiTagged, "<|tool_call|>[" + item + "]<|/tool_call|>"},
      {&kPhiFunctools, "functools[" + item + ']'}};
  for (const auto& [format, reply] : replies) {
    const std::string text = format == &kHarmony ? "<|channel|>final<|message|>No." : "No.";
    const std::string wrong = replace_all(reply, "order", "other");
    ReplyRules rules{.tools = {{"order", parameters, true}}, .must_call = true};
    expect_language(rules, {reply}, {text, wrong}, syntax_of(format, parameters));
    rules.must_call = false;
    expect_language(rules, {reply, text}, {wrong}, syntax_of(format, parameters));
  }
}

}  // namespace
}  // namespace windlass
