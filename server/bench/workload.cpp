#include "server/bench/workload.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <numeric>
#include <random>

#include "server/bench/picture.h"
#include "server/support/json.h"

namespace windlass {
namespace {

// Each is one token, after a space, in the common tokenizers.
constexpr std::array kWords{
    "time",  "year", "people", "way",   "day",   "man",  "thing", "life",  "child", "world", "school", "state", "group",
    "hand",  "part", "place",  "case",  "week",  "work", "night", "point", "home",  "water", "room",   "area",  "money",
    "story", "fact", "month",  "book",  "eye",   "job",  "word",  "side",  "kind",  "head",  "house",  "power", "hour",
    "game",  "line", "end",    "law",   "car",   "city", "name",  "team",  "idea",  "body",  "level",  "door",  "art",
    "war",   "air",  "force",  "light", "river", "wind", "stone", "field", "road",  "tree",  "music",  "paper"};

// A data set has no token counts, and the server's tokenizer is unknown.
constexpr int kBytesPerToken = 4;
constexpr std::size_t kLongestTurn = std::size_t{1024} * kBytesPerToken;

using Tokens = std::vector<std::uint32_t>;

void append_random(Tokens& tokens, int count, std::mt19937_64& random) {
  std::generate_n(std::back_inserter(tokens), count, [&] { return static_cast<std::uint32_t>(random()); });
}

Json spell(const Tokens& tokens, const WorkloadOptions& options) {
  if (options.token_ids) {
    Tokens ids = tokens;
    for (std::uint32_t& id : ids) id %= options.vocabulary;
    return ids;
  }
  std::string text;
  for (const std::uint32_t token : tokens) text.append(text.empty() ? "" : " ").append(kWords[token % kWords.size()]);
  return text;
}

Json with_image(const Json& text, const std::string& url) {
  return Json::array({{{"type", "image_url"}, {"image_url", {{"url", url}}}}, {{"type", "text"}, {"text", text}}});
}

Json parse_extra_body(const std::string& text) {
  const std::optional<Json> extra = text.empty() ? Json::object() : try_parse_json(text);
  if (!extra || !extra->is_object()) throw std::invalid_argument("--extra-body must be a JSON object");
  return *extra;
}

}  // namespace

Workload::Workload(WorkloadOptions options) : options_(std::move(options)) {
  if (options_.token_ids) options_.chat = false;
  if (!options_.dataset.empty() && options_.kind == "random") options_.kind = "sharegpt";
  if (options_.kind == "image" && !options_.chat) {
    throw std::invalid_argument("--workload image needs the chat endpoint, and text prompts");
  }
  if ((options_.kind == "sharegpt") == options_.dataset.empty()) {
    throw std::invalid_argument("--workload sharegpt and --dataset FILE go together");
  }
  if (options_.kind == "sharegpt" && options_.token_ids) {
    throw std::invalid_argument("--token-ids cannot be used with a data set");
  }
  parse_extra_body(options_.extra_body);
  parse_picture_size(options_.image_size);
  if (options_.kind == "sharegpt") turns_ = read_sharegpt(options_.dataset);
}

// Takes a JSON list of conversations, or one on each line, and keeps the first question of each that has an answer.
std::vector<Workload::Turn> Workload::read_sharegpt(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::vector<Turn> turns;
  const auto add = [&](const Json& record) {
    const Json& messages = record.at("conversations");
    for (std::size_t index = 0; index + 1 < messages.size(); ++index) {
      if (const Json& from = messages.at(index).at("from"); from != "human" && from != "user") continue;
      const std::string prompt = messages.at(index).at("value");
      const std::string reply = messages.at(index + 1).at("value");
      if (!prompt.empty() && std::max(prompt.size(), reply.size()) <= kLongestTurn) {
        turns.push_back({prompt, std::max(1, static_cast<int>(reply.size()) / kBytesPerToken)});
      }
      return;
    }
  };
  try {
    for (Json value; !(file >> std::ws).eof();) {
      file >> value;
      if (!value.is_array()) add(value);
      if (value.is_array()) std::ranges::for_each(value, add);
    }
  } catch (const Json::exception& error) {
    throw std::runtime_error(path.string() + " is not a ShareGPT file: " + error.what());
  }
  if (turns.empty()) throw std::runtime_error(path.string() + " has no question with an answer, each under 4 KiB");
  return turns;
}

std::string Workload::path() const { return options_.chat ? "/chat/completions" : "/completions"; }

std::vector<std::string> Workload::bodies(const std::string& model, int count, std::uint64_t seed) const {
  std::mt19937_64 random(seed);
  std::vector<Tokens> prefixes(options_.prefixes);
  if (options_.kind == "shared-prefix") {
    for (Tokens& prefix : prefixes) append_random(prefix, options_.prefix_length, random);
  }
  std::vector<std::size_t> order(turns_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  const Json extra = parse_extra_body(options_.extra_body);

  std::vector<std::string> bodies;
  for (int index = 0; index < count; ++index) {
    Tokens tokens = prefixes[random() % prefixes.size()];
    append_random(tokens, options_.input_length, random);
    const Turn* turn = turns_.empty() ? nullptr : &turns_[order[index % order.size()]];
    Json prompt = turn != nullptr ? Json(turn->prompt) : spell(tokens, options_);
    if (options_.kind == "image") {
      prompt = with_image(prompt, jpeg_data_url(random_picture(parse_picture_size(options_.image_size), random())));
    }

    Json body{{"model", model},   {"max_tokens", turn != nullptr ? turn->reply_tokens : options_.output_length},
              {"temperature", 0}, {"ignore_eos", true},
              {"stream", true},   {"stream_options", {{"include_usage", true}}}};
    if (options_.chat) {
      body["messages"] = Json::array({{{"role", "user"}, {"content", std::move(prompt)}}});
    } else {
      body["prompt"] = std::move(prompt);
    }
    body.merge_patch(extra);
    bodies.push_back(dump(body));
  }
  return bodies;
}

}  // namespace windlass
