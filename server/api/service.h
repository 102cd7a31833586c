// A model, loaded and ready: all that the endpoints work with.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/api/metrics.h"
#include "server/chat/constraint.h"
#include "server/chat/tokenizer.h"
#include "server/media/access.h"
#include "server/media/decode.h"
#include "server/model_flags.h"

namespace windlass {

class ChatTemplate;

struct ServiceFlags {
  ModelFlags model;
  std::vector<std::string> served_names;
  std::string tokenizer;      // a folder or a Hugging Face name; empty means the model's
  std::string chat_template;  // a file, or the template itself
  int max_choices = 128;
  int max_json_depth = 128;
  MediaLimits media;
  std::vector<std::string> media_domains;
  std::string media_folder;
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
  std::unique_ptr<Model> model;
  Tokenizer tokenizer;
  std::vector<TokenId> eos_tokens;
  std::unique_ptr<ChatTemplate> chat_template;  // null if the model has none
  std::unique_ptr<GrammarCompiler> grammars;
  Metrics metrics;
  std::unique_ptr<Engine> engine;
  // Bounds the pictures that are in memory at full size, whichever threads decode them.
  Places decoders;
  // Requests are read, rendered and tokenized here. Text never waits for media, nor media for a slow host.
  WorkerPool light_work;
  WorkerPool heavy_work;
  WorkerPool download_work;
};

}  // namespace windlass
