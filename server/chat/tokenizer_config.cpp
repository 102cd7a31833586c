#include "server/chat/tokenizer_config.h"

#include <algorithm>
#include <set>

#include "server/chat/sentencepiece.h"
#include "server/chat/token_spelling.h"
#include "server/support/text.h"

namespace windlass {

struct TokenizerClass {
  std::string_view name;
  std::string_view model_types;  // whose class it is where none is named, with spaces around each
  std::string_view model;
  bool is_byte_level = false;
  bool overrides_file = false;  // published tokenizer.json files differ from it
  const char* named_tokens = "{}";
  Json (*stages)(const Json& settings, const Json& own) = nullptr;
  const char* processor = nullptr;  // which puts cls_token and sep_token around a text
};

namespace {

bool flag(const Json& settings, const char* name, bool absent) {
  return settings.contains(name) && settings.at(name).is_boolean() ? settings.at(name).get<bool>() : absent;
}

Json metaspace(const char* scheme, bool splits) {
  return {{"type", "Metaspace"}, {"replacement", kSpaceMark}, {"prepend_scheme", scheme}, {"split", splits}};
}

Json byte_level(const Json& settings, bool splits) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", flag(settings, "add_prefix_space", false)},
          {"trim_offsets", true},
          {"use_regex", splits}};
}

Json llama_stages(const Json& settings, const Json& /*own*/) {
  const bool prepends = flag(settings, "add_prefix_space", true);
  const char* scheme = flag(settings, "legacy", false) ? "always" : "first";
  return {{"normalizer", nullptr},
          {"pre_tokenizer", metaspace(prepends ? scheme : "never", false)},
          {"decoder", sentencepiece_decoder(prepends)}};
}

Json gpt2_stages(const Json& settings, const Json& /*own*/) {
  return {{"normalizer", nullptr}, {"pre_tokenizer", byte_level(settings, true)}};
}

Json qwen2_stages(const Json& settings, const Json& /*own*/) {
  return {{"normalizer", {{"type", "NFC"}}},
          {"pre_tokenizer", split_then_bytes({kQwenWords}, flag(settings, "add_prefix_space", false))}};
}

Json bert_stages(const Json& settings, const Json& /*own*/) {
  return {{"normalizer",
           {{"type", "BertNormalizer"},
            {"clean_text", true},
            {"handle_chinese_chars", flag(settings, "tokenize_chinese_chars", true)},
            {"strip_accents", settings.value("strip_accents", Json())},
            {"lowercase", flag(settings, "do_lower_case", true)}}},
          {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
          {"decoder", {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}}}};
}

Json xlm_roberta_stages(const Json& settings, const Json& own) {
  const Json* character_map = find_stage(own.at("normalizer"), "Precompiled");
  const Json marks = metaspace(flag(settings, "add_prefix_space", true) ? "always" : "never", true);
  return {{"normalizer", character_map != nullptr ? *character_map : Json()},
          {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {{{"type", "WhitespaceSplit"}}, marks}}}},
          {"decoder", marks}};
}

constexpr const char* kRobertaTokens = R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>",
    "sep_token": "</s>", "pad_token": "<pad>", "cls_token": "<s>", "mask_token": "<mask>"})";

constexpr std::array kClasses{
    TokenizerClass{.name = "LlamaTokenizer",
                   .model_types = " llama ",
                   .model = "BPE",
                   .overrides_file = true,
                   .named_tokens = R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"})",
                   .stages = llama_stages},
    TokenizerClass{.name = "GemmaTokenizer",
                   .model_types = " gemma3 gemma3_text gemma4 gemma4_text ",
                   .model = "BPE",
                   .named_tokens = R"({"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>",
                                       "pad_token": "<pad>", "mask_token": "<mask>"})"},
    TokenizerClass{.name = "GPT2Tokenizer",
                   .model_types = " gpt2 ",
                   .model = "BPE",
                   .is_byte_level = true,
                   .overrides_file = true,
                   .named_tokens = R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"})",
                   .stages = gpt2_stages},
    TokenizerClass{.name = "Qwen2Tokenizer",
                   .model_types = " qwen2 qwen2_vl qwen2_5_vl qwen3 qwen3_moe qwen3_vl qwen3_vl_moe ",
                   .model = "BPE",
                   .is_byte_level = true,
                   .named_tokens = R"({"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>"})",
                   .stages = qwen2_stages},
    TokenizerClass{.name = "RobertaTokenizer",
                   .model_types = " roberta ",
                   .model = "BPE",
                   .is_byte_level = true,
                   .overrides_file = true,
                   .named_tokens = kRobertaTokens,
                   .stages = gpt2_stages,
                   .processor = "RobertaProcessing"},
    TokenizerClass{.name = "XLMRobertaTokenizer",
                   .model_types = " xlm-roberta ",
                   .model = "Unigram",
                   .overrides_file = true,
                   .named_tokens = kRobertaTokens,
                   .stages = xlm_roberta_stages,
                   .processor = "RobertaProcessing"},
    TokenizerClass{.name = "BertTokenizer",
                   .model_types = " bert ",
                   .model = "WordPiece",
                   .overrides_file = true,
                   .named_tokens = R"({"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]",
                                       "cls_token": "[CLS]", "mask_token": "[MASK]"})",
                   .stages = bert_stages,
                   .processor = "BertProcessing"}};

// For these, transformers takes the vocabulary as it is, whatever class is named.
constexpr std::string_view kClasslessModels =
    " glm glm4 glm4_moe granite granitemoe ministral3 mistral mistral3 phi3 smolvlm ";

const TokenizerClass* find_class(const Json& settings, const Json& model, const Json& stages) {
  const std::string model_type = ' ' + model.value("model_type", "") + ' ';
  if (contains(kClasslessModels, model_type)) return nullptr;
  const Json named = settings.value("tokenizer_class", model.value("tokenizer_class", Json()));
  const bool is_byte_level = find_stage(stages.at("decoder"), "ByteLevel") != nullptr;
  for (const TokenizerClass& known : kClasses) {
    const bool is_chosen =
        named.is_string() ? named.get<std::string>().starts_with(known.name) : contains(known.model_types, model_type);
    // Some models name a class that would garble their vocabulary.
    if (is_chosen && stages.at("model") == Json(known.model) && is_byte_level == known.is_byte_level) return &known;
  }
  return nullptr;
}

// A token is its text, or an object with its options too.
std::optional<std::string> token_text(const Json& token) {
  const Json& text = token.contains("content") ? token.at("content") : token;
  return text.is_string() && text != "" ? std::optional(text.get<std::string>()) : std::nullopt;
}

Json with_options(const Json& token, bool is_special) {
  Json whole = added_token(token_text(token).value_or(""), is_special);
  whole["normalized"] = !is_special;
  for (const char* option : {"single_word", "lstrip", "rstrip", "normalized"}) {
    whole[option] = flag(token, option, whole[option].get<bool>());
  }
  return whole;
}

}  // namespace

Json added_token(const std::string& text, bool is_special) {
  return {{"content", text}, {"single_word", false}, {"lstrip", false},
          {"rstrip", false}, {"normalized", false},  {"special", is_special}};
}

Json split_then_bytes(const std::vector<std::string>& patterns, bool prepends_space) {
  Json stages = Json::array();
  for (const std::string& pattern : patterns)
    stages.push_back(
        {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}, {"invert", false}});
  stages.push_back(byte_level({{"add_prefix_space", prepends_space}}, false));
  return {{"type", "Sequence"}, {"pretokenizers", std::move(stages)}};
}

TokenizerConfig::TokenizerConfig(const TokenizerFiles& files, Json stages)
    : stages_(std::move(stages)),
      settings_(files.settings),
      listed_tokens_(files.listed_tokens),
      has_whole_file_(files.is_whole) {
  if (const Json extra = settings_.value("extra_special_tokens", Json()); extra.is_object()) settings_.update(extra);
  class_ = find_class(settings_, files.model_config, stages_);
  if (class_ != nullptr && has_whole_file_ && !class_->overrides_file) class_ = nullptr;
  const Json defaults = parse_json(class_ != nullptr ? class_->named_tokens : "{}");
  for (const auto& [name, text] : defaults.items()) settings_.emplace(name, Json(text));
}

std::map<std::string, std::string> TokenizerConfig::named_tokens() const {
  std::map<std::string, std::string> named;
  for (const auto& [name, value] : settings_.items()) {
    if (const std::optional<std::string> text = token_text(value); text && name.ends_with("_token"))
      named[name] = *text;
  }
  return named;
}

Json TokenizerConfig::added_tokens(bool normalizer_prepends) const {
  std::map<TokenId, Json> by_id;
  const bool has_decoder = settings_.contains("added_tokens_decoder");
  std::vector<Json> specials;
  for (const char* name :
       {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    specials.push_back(settings_.value(name, Json()));
  }
  for (const auto& [name, value] : settings_.items()) {
    if (name.ends_with("_token")) specials.push_back(value);
  }
  for (const char* name : {"additional_special_tokens", "extra_special_tokens"}) {
    if (const Json list = settings_.value(name, Json()); list.is_array())
      std::ranges::copy(list, back_inserter(specials));
  }
  for (const auto& [text, id] : listed_tokens_.items()) {
    const bool is_special = std::ranges::count(specials, std::optional(text), token_text) > 0;
    if (!has_decoder) by_id[id.get<TokenId>()] = with_options(text, is_special);
  }
  for (const Json& entry : stages_.at("added_tokens")) by_id[entry.at(0).get<TokenId>()] = entry.at(1);
  const Json decoder = settings_.value("added_tokens_decoder", Json::object());
  for (const auto& [id, token] : decoder.items()) {
    by_id[Json::parse(id).get<TokenId>()] = with_options(token, flag(token, "special", false));
  }

  Json tokens = Json::array();
  std::set<std::string> known;
  const auto add = [&](Json token) {
    if (!known.insert(token.at("content").get<std::string>()).second) return;
    // Normalized, it would be found only after a space.
    if (normalizer_prepends && token.at("special") == true) token["normalized"] = false;
    tokens.push_back(std::move(token));
  };
  for (auto& [id, token] : by_id) add(std::move(token));
  for (const Json& token : specials) {
    if (token_text(token)) add(with_options(token, true));
  }
  return tokens;
}

Json TokenizerConfig::amendments() const {
  Json changes = class_ != nullptr && class_->stages != nullptr ? class_->stages(settings_, stages_) : Json::object();
  const Json normalizer = changes.value("normalizer", stages_.at("normalizer"));
  changes["added_tokens"] = added_tokens(find_stage(normalizer, "Prepend") != nullptr);
  return changes;
}

Json TokenizerConfig::framing(const AddedIds& ids) const {
  const auto token = [&](const char* name) {
    const auto found = ids.find(token_text(settings_.value(name, Json())).value_or(""));
    return found == ids.end() ? Json() : Json::array({found->first, found->second});
  };
  if (class_ != nullptr && class_->processor != nullptr) {
    Json processor = {{"type", class_->processor}, {"cls", token("cls_token")}, {"sep", token("sep_token")}};
    if (class_->model != "WordPiece") processor.update({{"trim_offsets", false}, {"add_prefix_space", false}});
    return {{"post_processor", std::move(processor)}};
  }
  if (has_whole_file_) return Json::object();

  Json processor = {{"type", "TemplateProcessing"}, {"special_tokens", Json::object()}};
  for (const int type : {0, 1}) {
    const auto frame = [&](const char* name) {
      const Json special = token(name);
      if (special.is_null() || !flag(settings_, (std::string("add_") + name).c_str(), false)) return;
      processor["special_tokens"][name] = {
          {"id", name}, {"ids", Json::array({special[1]})}, {"tokens", Json::array({special[0]})}};
      processor["pair"].push_back({{"SpecialToken", {{"id", name}, {"type_id", type}}}});
    };
    frame("bos_token");
    processor["pair"].push_back({{"Sequence", {{"id", type == 0 ? "A" : "B"}, {"type_id", type}}}});
    frame("eos_token");
    if (type == 0) processor["single"] = Json(processor["pair"]);
  }
  return {{"post_processor", std::move(processor)}};
}

}  // namespace windlass
