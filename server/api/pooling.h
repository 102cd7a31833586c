// Runs a call's inputs on a model that pools, and sends one reply when all have their vectors.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model_runner/pooling/pooling.h"
#include "server/api/endpoints.h"

namespace windlass {

// The endpoints of a model that pools.
void embeddings(const Call& call);
void rerank(const Call& call);
void score(const Call& call);

inline constexpr std::size_t kMostPooledInputs = 4096;

// Throws a 400 for a model that generates.
const Pooling& pooling_of(const Call& call);

struct Pooled {
  std::vector<std::vector<float>> vectors;  // in the order of the inputs
  std::int64_t tokens = 0;
};

// Submits the inputs and returns. `write` runs later, on a worker, and gives the reply's body. Throws ApiError, with
// nothing sent, if the engine does not take them.
void pool(const Call& call, std::vector<Request> inputs, std::function<std::string(Pooled)> write);

// Whether the call wants Pooling::normalises applied.
bool wants_normalising(const Call& call);
void scale_to_unit_length(std::vector<float>& vector);

// `usage`, with the fields of a completion's.
Json pooled_usage(std::int64_t tokens);

}  // namespace windlass
