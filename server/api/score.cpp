// POST /v1/score and /v1/rerank, in vLLM's forms. An embedding model scores a pair by the cosine of its vectors.
#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>

#include "server/api/pooled_inputs.h"
#include "server/support/text.h"

namespace windlass {
namespace {

using Texts = std::vector<std::string>;
using ScoreWriter = std::function<Json(const std::vector<double>& scores, std::int64_t tokens)>;

// The queries' vectors come first.
std::vector<double> cosines(std::span<std::vector<float>> vectors, std::size_t queries) {
  std::ranges::for_each(vectors, scale_to_unit_length);
  std::vector<double> scores;
  for (std::size_t index = queries; index < vectors.size(); ++index) {
    const std::vector<float>& query = vectors[index % queries];
    scores.push_back(std::inner_product(query.begin(), query.end(), vectors[index].begin(), 0.0));
  }
  return scores;
}

std::vector<double> logits(const std::vector<std::vector<float>>& vectors, bool as_probabilities) {
  std::vector<double> scores;
  scores.reserve(vectors.size());
  for (const std::vector<float>& vector : vectors) {
    const double logit = vector.front();
    scores.push_back(as_probabilities ? 1 / (1 + std::exp(-logit)) : logit);
  }
  return scores;
}

// There is one query, or one for each document.
void score_pairs(const Call& call, const Texts& queries, const Texts& documents, ScoreWriter write) {
  const bool embeds = pooling_of(call).task == PoolingTask::embed;
  PooledInputs inputs(call);
  for (std::size_t index = 0; embeds && index < queries.size(); ++index) inputs.add_text(queries[index]);
  for (std::size_t index = 0; index < documents.size(); ++index) {
    embeds ? inputs.add_text(documents[index]) : inputs.add_pair(queries[index % queries.size()], documents[index]);
  }
  pool(call, inputs.take(),
       [embeds, count = queries.size(), squashes = wants_normalising(call), write = std::move(write)](Pooled pooled) {
         return dump(write(embeds ? cosines(pooled.vectors, count) : logits(pooled.vectors, squashes), pooled.tokens));
       });
}

}  // namespace

void score(const Call& call) {
  pooling_of(call);
  const Field& body = call.body;
  const Field first = body["queries"].or_else(body["text_1"]).or_else(body["data_1"]);
  const Field second = body["documents"].or_else(body["items"]).or_else(body["text_2"]).or_else(body["data_2"]);
  const Texts queries = read_texts(first);
  const Texts documents = read_texts(second);
  if (queries.size() != 1 && queries.size() != documents.size())
    first.fail("must have one text, or as many as '" + second.path() + "'");
  score_pairs(call, queries, documents, [model = call.model](const std::vector<double>& scores, std::int64_t tokens) {
    Json data = Json::array();
    for (const double value : scores) data.push_back({{"index", data.size()}, {"object", "score"}, {"score", value}});
    return Json{{"id", random_id("score-")},     {"object", "list"},
                {"created", std::time(nullptr)}, {"model", model},
                {"data", std::move(data)},       {"usage", pooled_usage(tokens)}};
  });
}

void rerank(const Call& call) {
  pooling_of(call);
  const Texts queries{call.body["query"].text()};
  const Texts documents = read_texts(call.body["documents"]);
  const auto top = static_cast<std::size_t>(call.body["top_n"].integer(0).value_or(0));
  const bool returns_documents = call.body["return_documents"].flag_or(true);
  score_pairs(call, queries, documents,
              [model = call.model, top, shown = returns_documents ? documents : Texts()](
                  const std::vector<double>& scores, std::int64_t tokens) {
                std::vector<std::size_t> order(scores.size());
                std::iota(order.begin(), order.end(), 0);
                std::ranges::stable_sort(order, std::greater(), [&](std::size_t index) { return scores[index]; });
                if (top > 0 && top < order.size()) order.resize(top);
                Json results = Json::array();
                for (const std::size_t index : order) {
                  Json& result = results.emplace_back(Json{{"index", index}, {"relevance_score", scores[index]}});
                  if (!shown.empty()) result["document"] = {{"text", shown[index]}};
                }
                return Json{{"id", random_id("rerank-")},
                            {"model", model},
                            {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}},
                            {"results", std::move(results)}};
              });
}

}  // namespace windlass
