// Runs a fixture's cases and measures how far the answers lie from transformers'.
#pragma once

#include "scheduler/engine.h"
#include "tests/fixtures/fixture.h"

namespace windlass {

struct Answers {
  std::vector<float> logprobs;  // of every token of every case, prompts included
  float largest_error = 0;      // over those, and the generated tokens' alternatives
  std::string failure;          // the engine's message, if a request failed
};

// All cases at once, in steps of 37 tokens. Each is fed transformers' own continuation, so one error cannot cascade.
Answers answer_cases(const std::string& fixture, const Model& model, std::unique_ptr<Backend> backend,
                     const PassOptions& passes = {});

}  // namespace windlass
