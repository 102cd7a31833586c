// How a model that does not generate turns the hidden states of an input into one vector.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/weight.h"
#include "model_runner/media.h"

namespace windlass {

namespace port {
// An encoder's inputs, beside kTokens, kLogitRows and kPositions, which for it is [tokens].
inline constexpr const char* kTokenTypes = "token_types";  // i32 [tokens]
inline constexpr const char* kSegments = "segments";       // i32 [sequences, 2]: SegmentRow
// The text graph's one output, for the host.
inline constexpr const char* kStates = "states";  // f32 [rows, Pooling::state_width]
}  // namespace port

enum class PoolingTask : std::uint8_t { embed, classify };
enum class PoolingMode : std::uint8_t { cls, last, mean, mean_sqrt_length, weighted_mean, max };

// It sees one vector an input, which is too little work for a device.
struct DenseLayer {
  Weight weight;
  Weight bias{};
  bool tanh = false;
};

struct Pooling {
  PoolingTask task = PoolingTask::embed;
  bool is_encoder = false;
  bool has_token_types = false;
  // RoBERTa counts positions from one past this id, and gives it to the padding token.
  std::optional<TokenId> padding_token{};
  int max_length = 0;  // the context, unless the user sets one

  int state_width = 0;
  std::vector<PoolingMode> modes{};  // their results are joined
  std::vector<DenseLayer> head{};

  // The rest is for the server to do.
  bool normalises = false;  // a vector to unit length, or a score by a sigmoid
  bool lowercases = false;
  std::map<std::string, std::string> prompts{};  // by name; one goes before an input's text
  std::string default_prompt{};
  bool pools_prompt = true;

  int width() const {
    return head.empty() ? state_width * static_cast<int>(modes.size()) : static_cast<int>(head.back().weight.rows());
  }
  // Only the last token of a causal model has seen all that the others have, so only then can a step take part of an
  // input, or the prefix cache supply one.
  bool needs_whole_inputs() const { return is_encoder || modes != std::vector{PoolingMode::last}; }
  // If not, a step gives the states of all its tokens.
  bool picks_rows() const { return modes == std::vector{PoolingMode::cls} || modes == std::vector{PoolingMode::last}; }
};

}  // namespace windlass
