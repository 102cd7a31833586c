// The model families. Each reads its settings and gives its equations.
#pragma once

#include <optional>

#include "model_runner/model.h"
#include "model_runner/models/decoder.h"
#include "model_runner/models/encoder.h"
#include "model_runner/models/mtp_head.h"

namespace windlass {

// A checkpoint's JSON files, and the user's options.
struct Settings {
  Config config;
  Config image_processor;
  Config video_processor;
  Config processor_kwargs;
  int max_media_tokens = 0;
};

struct Tower {
  std::shared_ptr<const Processor> processor;
  VisionInfo info;  // but for the values and parameters, which follow from the graph
  int levels = 1;
  // For each level, [cells, the decoder's width].
  std::function<std::vector<Value>(const Module& root)> embeddings;
};

struct Architecture {
  Decoder decoder;
  std::optional<Tower> tower{};
  std::optional<Encoder> encoder{};  // if set, the decoder has only sizes, and no layers
  std::optional<MtpHead> head{};     // where the family has one, whether or not the checkpoint does
};

Architecture llama(const Settings& settings);
Architecture qwen2(const Settings& settings);
Architecture qwen3(const Settings& settings);
Architecture qwen3_moe(const Settings& settings);
Architecture qwen3_5(const Settings& settings);
Architecture qwen3_5_moe(const Settings& settings);
Architecture gpt_oss(const Settings& settings);
Architecture mistral(const Settings& settings);
Architecture ministral3(const Settings& settings);
Architecture mistral3(const Settings& settings);
Architecture phi3(const Settings& settings);
Architecture glm(const Settings& settings);
Architecture glm4(const Settings& settings);
Architecture glm4_moe(const Settings& settings);
Architecture granite(const Settings& settings);
Architecture granitemoe(const Settings& settings);
Architecture qwen2_vl(const Settings& settings);
Architecture qwen2_5_vl(const Settings& settings);
Architecture qwen3_vl(const Settings& settings);
Architecture qwen3_vl_moe(const Settings& settings);
Architecture gemma3(const Settings& settings);
Architecture gemma3_text(const Settings& settings);
Architecture gemma4(const Settings& settings);
Architecture idefics3(const Settings& settings);
Architecture bert(const Settings& settings);
Architecture roberta(const Settings& settings);

// Parts that other families borrow.
DecoderDefaults qwen2_defaults();
RopeDefaults qwen3_vl_rope();
Decoder qwen2_vl_decoder(const Config& settings);
Decoder qwen2_decoder(const Config& settings, const DecoderDefaults& defaults);
Decoder qwen3_decoder(const Config& settings, const DecoderDefaults& defaults);
struct Qwen3TowerDefaults {
  bool has_deepstack = true;
  TokenId image_token = 151655;
  TokenId video_token = 151656;
};
Tower qwen3_tower(const Settings& settings, const Decoder& decoder, const Qwen3TowerDefaults& defaults = {});

// Of the family that `model_type` names. Throws CheckpointError if there is none.
Architecture read_architecture(const Settings& settings);

}  // namespace windlass
