// Takes the sampler's place behind the text program of a model that pools.
#pragma once

#include <deque>
#include <vector>

#include "graph/backend.h"
#include "model_runner/plan.h"
#include "model_runner/pooling/pooling.h"
#include "model_runner/step_inputs.h"

namespace windlass {

class Pooler {
 public:
  Pooler(const Pooling& pooling, Program& text);

  // Enqueues the step. An encoder needs none of a decoder's inputs.
  void submit(const Plan& plan, StepInputs& decoder_inputs, const Extents& bounds);
  // Waits for the oldest step. Gives a vector for each chunk that ends its input.
  std::vector<std::vector<float>> collect();

  int in_flight() const { return static_cast<int>(steps_.size()); }
  // Forgets the steps in flight, after a failure.
  void abandon();

 private:
  // The rows of the program's output that one input's vector is made from.
  struct Rows {
    int first = 0;
    int count = 0;
    int first_position = 0;
  };
  struct Dense {
    std::vector<float> columns;  // the weight, transposed
    std::vector<float> bias;
    bool tanh = false;
  };

  std::vector<Rows> choose_rows(const Plan& plan);
  Run encoder_run(const Plan& plan, const Extents& bounds);
  std::vector<float> pool(const float* states, const Rows& rows) const;

  Pooling pooling_;
  Program& text_;
  std::vector<Dense> head_;
  std::deque<std::vector<Rows>> steps_;

  std::vector<TokenId> tokens_;
  std::vector<std::int32_t> positions_;
  std::vector<std::int32_t> types_;
  std::vector<SegmentRow> segments_;
  std::vector<std::int32_t> rows_;
  std::vector<NamedBytes> inputs_;
};

}  // namespace windlass
