#include "server/api/service.h"

#include <algorithm>
#include <ctime>
#include <future>
#include <random>

#include "model_runner/pooling/pooling.h"
#include "server/api/sampling_fields.h"
#include "server/chat/chat_template.h"
#include "server/chat/vocabulary_files.h"
#include "server/loading/model_folders.h"
#include "server/support/log.h"
#include "server/support/text.h"

namespace windlass {
namespace {

// Requests that arrive together pass through the workers before the engine can say whether they must wait.
constexpr std::size_t kArrivalBurst = 1024;
constexpr int kDownloadThreads = 16;
// Prepared media stay on the host while their request runs, and a GPU runs many more requests at once.
constexpr std::size_t kPreparedMediaOnHost = std::size_t{512} << 20;
constexpr std::size_t kPreparedMediaForGpu = std::size_t{2} << 30;

std::size_t default_media_bytes(const Backend& backend) {
  return backend.device().uses_host_memory ? std::min(kPreparedMediaOnHost, backend.memory().total / 8)
                                           : kPreparedMediaForGpu;
}

std::uint64_t first_seed(std::optional<std::int64_t> given) {
  return std::mt19937_64(given ? *given : std::random_device()())();
}

ModelLocation find_tokenizer(const ServiceFlags& flags, const ModelFolders& folders) {
  if (flags.tokenizer.empty() && flags.tokenizer_revision.empty()) {
    // Trainers save their tokenizer and template beside an adapter.
    return !folders.adapter.empty() && vocabulary_file(folders.adapter) ? ModelLocation(folders.adapter) : folders.base;
  }
  HubQuery query = flags.model.hub;
  query.revision = flags.tokenizer_revision.empty() ? "main" : flags.tokenizer_revision;
  query.weights = false;
  query.only_tokenizer = true;
  return find_model(flags.tokenizer.empty() ? flags.model.model : flags.tokenizer, query);
}

Tokenizer load_tokenizer(const ModelLocation& location, const ServiceFlags& flags) {
  if (has_vocabulary(location)) return Tokenizer(location);
  if (flags.model.loading.dummy_weights && flags.tokenizer.empty()) return {};
  throw std::runtime_error(
      location.path.string() +
      " has no tokenizer.json, vocab.json or tokenizer.model; --tokenizer can name a folder that has");
}

std::vector<TokenId> merge_eos_tokens(const ModelInfo& model, const Tokenizer& tokenizer) {
  std::vector<TokenId> tokens = model.eos_tokens;
  if (const auto named = tokenizer.named_tokens().find("eos_token"); named != tokenizer.named_tokens().end()) {
    const auto encoded = tokenizer.encode(named->second, TextKind::raw, 1);
    if (encoded && encoded->size() == 1 && std::ranges::count(tokens, encoded->front()) == 0) {
      tokens.push_back(encoded->front());
    }
  }
  std::erase_if(tokens, [&](TokenId token) { return token < 0 || token >= model.vocabulary; });
  return tokens;
}

TemplateSources template_sources(const std::string& flag, const ModelLocation& tokenizer, const ModelLocation& model) {
  if (contains(flag, "{{") || contains(flag, "{%")) return {flag};
  if (flag.ends_with(".json")) return read_chat_templates(parse_json(read_file(flag)).at("chat_template"));
  if (!flag.empty()) {
    const std::string source = read_file(flag);
    if (trim(as_unix_text(source)).empty()) throw std::invalid_argument("--chat-template: " + flag + " is empty");
    return {source};
  }
  TemplateSources sources = find_chat_templates(tokenizer);
  return sources.usual ? sources : find_chat_templates(model);
}

std::unique_ptr<ChatTemplate> compile_template(const std::string& source, Tokenizer& tokenizer,
                                               const Processor* processor, const ServiceFlags& flags) {
  MediaMarkers markers;
  if (processor != nullptr) markers = {std::string(processor->image_marker()), std::string(processor->video_marker())};
  tokenizer.reserve(markers.image);
  tokenizer.reserve(markers.video);
  try {
    auto compiled = std::make_unique<ChatTemplate>(source, tokenizer, std::move(markers),
                                                   named_reply_format(flags.tool_call_parser, flags.reasoning_parser));
    if (!flags.template_kwargs.empty()) compiled->default_variables() = parse_json(flags.template_kwargs);
    return compiled;
  } catch (const ffi::Error& error) {
    throw std::runtime_error(std::string("the chat template does not compile: ") + error.what());
  }
}

}  // namespace

Service::Service(ServiceFlags given)
    : flags(std::move(given)),
      created(std::time(nullptr)),
      media_access(flags.media_domains, flags.media_folder),
      responses(flags.response_store_bytes),
      next_seed(first_seed(flags.seed)),
      light_work(share_of_cores(2, 8), flags.model.engine.max_queued_requests + kArrivalBurst),
      heavy_work(share_of_cores(2, 8), flags.model.engine.max_queued_requests),
      media_work(share_of_cores(2, 8), flags.model.engine.max_queued_requests),
      download_work(media_access.has_domains() ? kDownloadThreads : 0, flags.model.engine.max_queued_requests) {
  if (flags.served_names.empty()) flags.served_names = {flags.model.model};
  const ModelFolders folders = resolve_folders(flags.model);
  const ModelLocation tokenizer_location = find_tokenizer(flags, folders);
  auto loading = std::async(std::launch::async, [&] { return load_tokenizer(tokenizer_location, flags); });

  ModelOptions options = flags.model.loading;
  options.max_media_tokens = flags.model.engine.max_model_len.value_or(0);
  // Dummy weights repeat themselves, which would flatter a benchmark.
  const SpeculationFlag speculation =
      flags.speculation.value_or(read_speculation(options.dummy_weights ? "off" : "{}"));
  options.drafter = resolve_drafter(speculation, flags.model);
  model = load_adapted_model(folders, options);
  DeviceOptions device = flags.model.device;
  device.checks_kernels = true;
  defaults = read_generation_defaults(flags, info(), folders.base.path);

  tokenizer = loading.get();
  check_draft_tokenizer(options, tokenizer);
  log_speculation(speculation, info());
  if (info().pooling && info().pooling->lowercases && tokenizer.exists()) tokenizer.lowercase();
  eos_tokens = merge_eos_tokens(info(), tokenizer);
  infill = find_infill_tokens(tokenizer, info().vocabulary);
  const TemplateSources sources = template_sources(flags.chat_template, tokenizer_location, folders.base);
  if (sources.usual && tokenizer.exists()) {
    const Processor* processor = model->processor().get();
    chat_template = compile_template(*sources.usual, tokenizer, processor, flags);
    if (sources.tool_use) chat_template->set_tool_use(compile_template(*sources.tool_use, tokenizer, processor, flags));
  }
  turn_ends = eos_tokens;
  for (const TokenId token : chat_template ? chat_template->end_tokens() : std::vector<TokenId>()) {
    if (token < info().vocabulary && std::ranges::count(turn_ends, token) == 0) turn_ends.push_back(token);
  }
  grammars = std::make_unique<GrammarCompiler>(tokenizer, info().vocabulary, turn_ends);

  EngineOptions engine_options = flags.model.engine;
  engine_options.usable_tokens = std::min(tokenizer.size(), info().vocabulary);
  engine_options.speculation = speculation.engine;
  engine_options.warn = log_warning;
  const auto start = [&](std::unique_ptr<Backend> backend) {
    media_memory.emplace(share_of_cores(2, 8), flags.media.max_prepared_bytes.value_or(default_media_bytes(*backend)));
    engine = std::make_unique<Engine>(*model, std::move(backend), engine_options);
  };
  start_on_device(device, start, log_warning);
}

Service::~Service() = default;

}  // namespace windlass
