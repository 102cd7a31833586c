#include "server/flags/config_file.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace windlass {
namespace {

using Settings = std::map<std::string, std::vector<std::string>>;

ValueKind kind_of(const std::string& key) {
  if (key == "text" || key == "model") return ValueKind::text;
  if (key == "number" || key == "switch") return ValueKind::number_or_switch;
  return key == "object" ? ValueKind::object : ValueKind::no_such_flag;
}

Settings read(const std::string& text, const std::string& extension = ".toml") {
  const std::string path = testing::TempDir() + "config-" + std::to_string(getpid()) + extension;
  std::ofstream(path) << text;
  Settings settings;
  for (const Setting& setting : read_config_file(path, kind_of)) settings[setting.key] = setting.texts;
  std::filesystem::remove(path);
  return settings;
}

TEST(ConfigFile, WhatVersion010ReadKeepsItsMeaning) {
  const std::vector<std::pair<std::string, Settings>> files{
      {"text = float16 # half", {{"text", {"float16"}}}},
      {"text = 0.0.0.0\nnumber = 4G", {{"text", {"0.0.0.0"}}, {"number", {"4G"}}}},
      {"text = 1.10", {{"text", {"1.10"}}}},
      {"text = 0x1F", {{"text", {"0x1F"}}}},
      {"text = 2024-01-01", {{"text", {"2024-01-01"}}}},
      {"number = 010", {{"number", {"010"}}}},
      {"text = /srv/my-model", {{"text", {"/srv/my-model"}}}},
      {R"(text = "C:\models\")", {{"text", {R"(C:\models\)"}}}},
      {"text = a=b", {{"text", {"a=b"}}}},
      {"text = a b", {{"text", {"a", "b"}}}},
      {"text = a b, c", {{"text", {"a b", "c"}}}},
      {R"(text = "a", 'b c')", {{"text", {"a", "b c"}}}},
      {"text = [a, \"b\",\n  c]\nswitch = yes", {{"text", {"a", "b", "c"}}, {"switch", {"yes"}}}},
      {"text =", {{"text", {""}}}},
      {"; old\nswitch # alone", {{"switch", {"true"}}}},
      {"text = \"a\" # one\ntext = b", {{"text", {"a", "b"}}}},
      {"text = a\nnumber = 1\ntext = b", {{"text", {"b"}}, {"number", {"1"}}}},
      {"[z]\nnumber = 1\n[model]\nmodel = m\n[my part]\nnumber = 2\n[z]", {{"number", {"2"}}, {"model", {"m"}}}},
      {"serve.number = 1\n'text' = 'a'", {{"number", {"1"}}, {"text", {"a"}}}},
      {R"(object = {"a":1})", {{"object", {R"({"a":1})"}}}},
      {R"(object = "{"a":1}")", {{"object", {R"({"a":1})"}}}},
      {R"(object = "{\"a\": 1, \"b\": 2}")", {{"object", {R"({"a": 1, "b": 2})"}}}},
  };
  for (const char* extension : {".toml", ".yaml"}) {
    for (const auto& [text, settings] : files) EXPECT_EQ(read(text, extension), settings) << text << extension;
  }
}

TEST(ConfigFile, AllOfTomlIsRead) {
  const std::vector<std::pair<std::string, Settings>> files{
      {R"(text = "a#b,c" # d)", {{"text", {"a#b,c"}}}},
      {"\xEF\xBB\xBF# a\rnumber = 1_024\r\nswitch = false", {{"number", {"1024"}}, {"switch", {"false"}}}},
      {"text = [\n 'a', # ]\n \"b\",\n]\nnumber = 0.5", {{"text", {"a", "b"}}, {"number", {"0.5"}}}},
      {"text = '''\n[a]\n; b = c\n#'''\nnumber = 1", {{"text", {"[a]\n; b = c\n#"}}, {"number", {"1"}}}},
      {"text = \"\"\"a\\\n  \\u00e9\\n\"\"\"", {{"text", {"aé\n"}}}},
      {"object = {a = 1, b.c = 'd'}", {{"object", {R"({"a":1,"b":{"c":"d"}})"}}}},
      {"object.a = 1\nobject.b = true", {{"object", {R"({"a":1,"b":true})"}}}},
      {"[object.a]\nb = [\n[1],\n]\n[serve]\nnumber = 1", {{"object", {R"({"a":{"b":[[1]]}})"}}, {"number", {"1"}}}},
      {"serve = {number = 1}", {{"number", {"1"}}}},
  };
  for (const auto& [text, settings] : files) EXPECT_EQ(read(text), settings) << text;
}

TEST(ConfigFile, YamlKeepsAFlagsValueAsWrittenAndTypesAnObjects) {
  const Settings expected{{"text", {"1.10", "a#b", "no"}},
                          {"model", {}},
                          {"object", {R"({"a":1000,"b":false,"c":"2","d":[0.5,null,"x"]})"}}};
  EXPECT_EQ(
      read("# a\rtext:\r- 1.10\r- a#b\r- no\rmodel:\robject: {a: 1_000, b: False, c: '2', d: [0.5, ~, x]}", ".YML"),
      expected);
  EXPECT_EQ(read("# nothing", ".yaml"), Settings{});
}

TEST(ConfigFile, AMistakeIsNamedWithItsLine) {
  for (const char* mistake : {"text = \"open", "text = '''open\na", "text = [a,\nnumber = 1", "what is this"}) {
    EXPECT_THAT([&] { read(std::string("model = [\n'a',\n]\n") + mistake); },
                testing::ThrowsMessage<std::invalid_argument>(testing::ContainsRegex("toml: line [45]")))
        << mistake;
  }
}

}  // namespace
}  // namespace windlass
