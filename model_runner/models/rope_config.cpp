#include "model_runner/models/rope_config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace windlass {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
const std::string kShare = "partial_rotary_factor";

// The settings that one level of the config gives. The old name beats the new.
Config settings_at(const Config& level, const std::string& layer_type) {
  const Config scaling = level.child("rope_scaling");
  const Config parameters = level.child("rope_parameters");
  if (layer_type.empty()) return scaling.empty() ? parameters : scaling;
  return layer_type == "full_attention" ? scaling.over(parameters.child(layer_type)) : parameters.child(layer_type);
}

// The one object that gives the kind of RoPE. The nested level beats the top.
Config find_settings(const Config& config, const RopeDefaults& defaults) {
  for (const Config& level : {config.child("text_config"), config}) {
    Config settings = settings_at(level, defaults.layer_type);
    for (const char* type : {"full_attention", "sliding_attention"}) {
      if (settings.has(type)) settings.refuse(type, "is not supported: this model_type has one RoPE for all layers");
    }
    if (!settings.empty()) return settings;
  }
  return Config::parse(defaults.settings, config.label() + "the default RoPE");
}

// Every place that may give theta or the rotated share, best first.
Config find_constants(const Config& config, const std::string& layer_type) {
  const auto places = [&](const Config& level) {
    return settings_at(level, layer_type).over(level.child("rope_parameters")).over(level);
  };
  return places(config.child("text_config")).over(places(config));
}

int rotated_pairs(const Config& constants, int head_size, double share) {
  const double width = std::floor(head_size * share);
  if (width < 2 || width > head_size || std::fmod(width, 2) != 0) {
    constants.refuse(constants.has(kShare) ? kShare : "head_dim", "must leave an even number of channels to rotate");
  }
  return static_cast<int>(width) / 2;
}

std::vector<int> rope_axes(const Config& rope, const RopeDefaults& defaults, int pairs) {
  std::vector<int> axes(pairs);
  if (defaults.mrope == MRope::none) {
    if (rope.has("mrope_section")) rope.refuse("mrope_section", "is not supported for this model_type");
    return axes;
  }
  rope.require("mrope_interleaved", defaults.mrope == MRope::interleaved);
  const auto section = rope.get("mrope_section", defaults.mrope_section);
  const auto is_count = [&](std::int64_t count) { return count >= 0 && count <= pairs; };
  if (section.size() != 3 || !std::ranges::all_of(section, is_count) || section[0] + section[1] + section[2] != pairs) {
    rope.refuse("mrope_section", "must be three counts that add up to " + std::to_string(pairs));
  }
  for (int j = 0; j < pairs; ++j) {
    if (defaults.mrope == MRope::chunked) {
      axes[j] = j < section[0] ? 0 : j < section[0] + section[1] ? 1 : 2;
    } else if (j < 3 * section[j % 3]) {
      axes[j] = j % 3;
    }
  }
  return axes;
}

// Keeps this share of a frequency, and slows the rest by `factor`.
void slow(float& frequency, double factor, double kept = 0) {
  frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

// Slows the long wavelengths, keeps the short ones, and blends those between.
void stretch_as_llama3(RopeConfig& rope) {
  const double factor = rope.settings.positive("factor");
  const double low = rope.settings.positive("low_freq_factor");
  const double high = rope.settings.positive("high_freq_factor");
  for (float& frequency : rope.tables.frequencies) {
    const double turns = double{frequency} * rope.original_context / kTurn;
    slow(frequency, factor, turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low));
  }
}

double stretch_factor(const RopeConfig& rope) {
  return rope.settings.positive("factor", static_cast<double>(rope.max_positions) / rope.original_context);
}

double yarn_amplitude(const Config& settings, double factor) {
  const auto amplitude = [&](double strength) { return 1 + 0.1 * strength * std::log(std::max(factor, 1.0)); };
  const double own = settings.get("mscale", 0.0);
  const double shared = settings.get("mscale_all_dim", 0.0);
  return settings.positive("attention_factor",
                           own > 0 && shared > 0 ? amplitude(own) / amplitude(shared) : amplitude(1));
}

// As Llama 3, but the blend is linear in the pair's index.
void stretch_as_yarn(RopeConfig& rope, double theta) {
  const Config& settings = rope.settings;
  const double factor = stretch_factor(rope);
  std::vector<float>& frequencies = rope.tables.frequencies;
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(rope.original_context / (turns * kTurn)) / std::log(theta);
  };
  const bool whole = settings.get("truncate", true);
  const double fast = pair_that_turns(settings.positive("beta_fast", 32));
  const double sluggish = pair_that_turns(settings.positive("beta_slow", 1));
  const double low = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double high = std::min(whole ? std::ceil(sluggish) : sluggish, 2 * pairs - 1);
  const double span = high == low ? 0.001 : high - low;
  for (int j = 0; j < std::ssize(frequencies); ++j) {
    slow(frequencies[j], factor, 1 - std::clamp((j - low) / span, 0.0, 1.0));
  }
  rope.tables.amplitude = static_cast<float>(yarn_amplitude(settings, factor));
  // Qwen's users add YaRN to reach further, and leave max_position_embeddings as it was.
  const double reach = std::min<double>(factor * rope.original_context, Config::kMaxSize);
  rope.max_positions = std::max(rope.max_positions, static_cast<int>(reach));
}

// Each frequency over its own number in the list.
std::vector<float> divided(const RopeConfig& rope, const char* key) {
  std::vector<float> frequencies = rope.tables.frequencies;
  const auto factors = rope.settings.get<std::vector<double>>(key);
  if (factors.size() != frequencies.size() || std::ranges::min(factors) <= 0) {
    rope.settings.refuse(key, "must be " + std::to_string(frequencies.size()) + " positive numbers");
  }
  for (std::size_t j = 0; j < factors.size(); ++j) slow(frequencies[j], factors[j]);
  return frequencies;
}

void stretch_as_longrope(RopeConfig& rope) {
  rope.tables.long_frequencies = divided(rope, "long_factor");
  rope.tables.frequencies = divided(rope, "short_factor");
  const double growth = std::log(std::max(stretch_factor(rope), 1.0)) / std::log(rope.original_context);
  rope.tables.amplitude = static_cast<float>(rope.settings.positive("attention_factor", std::sqrt(1 + growth)));
}

}  // namespace

// In f32, step for step as transformers does, since an angle multiplies the last bit by the position.
std::vector<float> rope_frequencies(double theta, int pairs) {
  std::vector<float> frequencies(pairs);
  for (int j = 0; j < pairs; ++j) {
    frequencies[j] = 1 / std::pow(static_cast<float>(theta), static_cast<float>(j) / static_cast<float>(pairs));
  }
  return frequencies;
}

RopeConfig read_rope(const Config& config, const RopeDefaults& defaults, int head_size, int max_positions) {
  const Config text = config.child("text_config").over(config);
  const Config settings = find_settings(config, defaults);
  const Config constants = find_constants(config, defaults.layer_type).over(settings);
  const std::string kind_key = settings.has("rope_type") ? "rope_type" : "type";
  const auto kind = settings.get<std::string>(kind_key, "default");

  const Config& theta_place = defaults.layer_type.empty() ? constants : settings;
  const double theta = theta_place.positive("rope_theta", text.positive(defaults.theta_key, defaults.theta));
  const bool proportional = kind == "proportional";  // pairs span the whole head, and the slowest stand still
  if (!defaults.rotated_share && !proportional) constants.require(kShare, 1.0);
  const double share = constants.positive(kShare, defaults.rotated_share.value_or(1));
  if (share > 1) constants.refuse(kShare, "must be at most 1");
  const int pairs = rotated_pairs(constants, head_size, proportional ? 1 : share);

  const std::string original = "original_max_position_embeddings";
  const int assumed =
      defaults.original_context != 0 ? defaults.original_context : settings.size(original, max_positions);
  RopeConfig rope{.tables = op::RopeTables{rope_frequencies(theta, pairs), rope_axes(settings, defaults, pairs)},
                  .original_context = text.size(original, assumed),
                  .max_positions = max_positions,
                  .settings = settings};
  std::vector<float>& frequencies = rope.tables.frequencies;
  if (kind == "linear") {
    for (float& frequency : frequencies) slow(frequency, settings.positive("factor"));
  } else if (proportional) {
    for (float& frequency : frequencies) slow(frequency, settings.positive("factor", 1));
    std::fill(frequencies.begin() + static_cast<int>(share * pairs), frequencies.end(), 0.0F);
  } else if (kind == "divided") {  // how GGUF stores the kinds before and after this
    frequencies = divided(rope, "divisors");
  } else if (kind == "llama3") {
    stretch_as_llama3(rope);
  } else if (kind == "longrope" || kind == "su" || (kind == "yarn" && settings.has("long_factor"))) {
    stretch_as_longrope(rope);  // Phi-3 has shipped it under all three names
  } else if (kind == "yarn") {
    stretch_as_yarn(rope, theta);
  } else if (kind != "default" && kind != "mrope") {
    settings.refuse(kind_key, "is not supported: RoPE must be default, linear, llama3, longrope, proportional or yarn");
  }
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!is_finite(rope.tables.amplitude) || !std::ranges::all_of(frequencies, is_finite) ||
      !std::ranges::all_of(rope.tables.long_frequencies, is_finite)) {
    settings.refuse(kind_key, "has no finite angles with this rope_theta and these factors and lengths");
  }
  return rope;
}

}  // namespace windlass
