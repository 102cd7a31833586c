// A model, loaded and ready: all that the endpoints work with.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/api/infill.h"
#include "server/api/metrics.h"
#include "server/api/response_store.h"
#include "server/chat/constraint.h"
#include "server/chat/tokenizer.h"
#include "server/loading/model_flags.h"
#include "server/loading/speculation_flag.h"
#include "server/media/access.h"
#include "server/media/decode.h"
#include "server/media/memory.h"

namespace windlass {

class ChatTemplate;

struct ServiceFlags {
  ModelFlags model;
  std::vector<std::string> served_names;
  std::string tokenizer;  // a folder or a Hugging Face name; empty means the model's
  std::string tokenizer_revision;
  std::string chat_template;    // a file, or the template itself
  std::string template_kwargs;  // a JSON object, or empty
  std::string tool_call_parser;
  std::string reasoning_parser;
  std::optional<std::int64_t> seed;
  std::string generation_config = "auto";
  std::string generation_overrides;  // a JSON object, or empty
  bool always_include_usage = false;
  bool tokens_as_ids = false;
  int max_choices = 128;
  int max_json_depth = 128;
  std::size_t response_store_bytes = std::size_t{256} << 20;
  MediaLimits media;
  std::vector<std::string> media_domains;
  std::string media_folder;
  std::optional<SpeculationFlag> speculation;  // unset: on, but for dummy weights
};

struct GenerationDefaults {
  SamplingParams sampling;
  std::optional<int> max_tokens;  // no request gets more
  std::vector<std::string> stops;
  std::vector<TokenId> suppressed;  // sorted
};

// Members are destroyed last to first, each before those that it uses.
struct Service {
  // Downloads and loads the model. Throws, naming what is wrong.
  explicit Service(ServiceFlags flags);
  ~Service();

  const ModelInfo& info() const { return model->info(); }
  int max_model_len() const { return engine->limits().max_model_len; }

  ServiceFlags flags;  // with at least one served name
  std::int64_t created;
  MediaAccess media_access;
  ResponseStore responses;
  std::unique_ptr<Model> model;
  Tokenizer tokenizer;
  std::vector<TokenId> eos_tokens;
  std::vector<TokenId> turn_ends;  // those, and the chat template's
  std::optional<InfillTokens> infill;
  GenerationDefaults defaults;
  std::atomic<std::uint64_t> next_seed;         // a draw hashes its seed, so consecutive ones are independent
  std::unique_ptr<ChatTemplate> chat_template;  // null if the model has none
  std::unique_ptr<GrammarCompiler> grammars;
  Metrics metrics;
  std::optional<MediaMemory> media_memory;
  std::unique_ptr<Engine> engine;
  // Requests are read, rendered and tokenized here. Text never waits for media, nor media for a slow host.
  WorkerPool light_work;
  WorkerPool heavy_work;
  WorkerPool media_work;
  WorkerPool download_work;
};

}  // namespace windlass
