#include "server/commands/vllm_flags.h"

#include <algorithm>
#include <iostream>

#include "server/support/json.h"
#include "server/support/text.h"

namespace windlass {
namespace {

using Kind = Option::Kind;

struct Alias {
  const char* theirs;
  const char* ours;
};

struct Synonyms {
  const char* flag;
  const char* theirs;
  const char* ours;  // empty leaves the flag unset
};

// A flag may be followed by its short forms, after commas.
struct Unused {
  Kind kind;
  const char* flags;
  const char* harmless = nullptr;  // if set, any other value is refused
  const char* reason = nullptr;
};

constexpr Alias kAliases[] = {
    {"-q", "--quantization"},
    {"-sc", "--speculative-config"},
    {"--device-memory-utilization", "--gpu-memory-utilization"},
    {"--max-num-queued-reqs", "--max-queued-requests"},
    {"--override-pooler-config", "--pooler-config"},
    {"--shutdown-timeout", "--drain-timeout"},
};

constexpr Synonyms kSynonyms[] = {
    {"--dtype", "half", "float16"},
    {"--dtype", "float", "float32"},
    {"--max-model-len", "auto -1", ""},
    {"--quantization", "awq_marlin auto_awq", "awq"},
    {"--quantization", "gptq_marlin auto_gptq", "gptq"},
    {"--quantization", "modelopt_fp4 modelopt_mixed", "modelopt"},
    {"--quantization", "gpt_oss_mxfp4", "mxfp4"},
    {"--quantization", "none gguf", ""},
    {"--kv-cache-dtype", "fp8_e4m3", "fp8"},
    {"--load-format", "gguf", "auto"},
    {"--load-format", "hf fastsafetensors instanttensor runai_streamer", "safetensors"},
    {"--device", "cuda", "gpu"},
    {"--log-level", "debug info", "info"},
    {"--log-level", "warning", "warning"},
    {"--log-level", "error critical", "error"},
};

constexpr const char* kOneDevice = "a model runs on one device; start a server for each GPU, behind a router";
constexpr const char* kNoOffload = "weights and the KV cache stay on the device; --quantization q4 shrinks a model";
constexpr const char* kNoAdapters = "LoRA adapters are not loaded beside a model; name one as MODEL, and it is merged";
constexpr const char* kNoDrafts = "--speculative-config sets speculation, and replies are the same without it";
constexpr const char* kNoPython = "no Python runs in the server, so it loads no plugins";
constexpr const char* kNoTls = "the server speaks plain HTTP; put a proxy that does TLS in front of it";
constexpr const char* kUseProxy = "the server answers on TCP, at the root of its address; a proxy can do this";
constexpr const char* kOnlyHubFormat = "only Hugging Face's config.json and tokenizer.json are read";
constexpr const char* kNoSuchInput = "requests carry text, token ids, images and video, and nothing else";

constexpr Unused kUnused[] = {
    {Kind::flag,
     "--trust-remote-code --enable-auto-tool-choice --enforce-eager --enable-chunked-prefill --enable-reasoning "
     "--async-scheduling --disable-async-output-proc --disable-custom-all-reduce --disable-cascade-attn "
     "--disable-chunked-mm-input --disable-hybrid-kv-cache-manager --disable-frontend-multiprocessing "
     "--disable-mm-preprocessor-cache --skip-mm-profiling --interleave-mm-strings --use-v2-block-manager "
     "--enable-expert-parallel,-ep --enable-eplb --enable-dbo --enable-flashinfer-autotune --enable-cumem-allocator "
     "--numa-bind --scheduler-reserve-full-isl --calculate-kv-scales --kv-sharing-fast-prefill --use-tqdm-on-load "
     "--allow-deprecated-quantization --exclude-tools-when-tool-choice-none --trust-request-mm-kwargs "
     "--enable-prompt-tokens-details --enable-tokenizer-info-endpoint --enable-request-id-headers "
     "--enable-server-load-tracking --disable-fastapi-docs --enable-offline-docs --disable-log-requests "
     "--enable-log-requests --enable-log-outputs --enable-log-deltas --disable-log-stats --log-error-stack "
     "--disable-uvicorn-access-log --aggregate-engine-logging --kv-cache-metrics --cudagraph-metrics "
     "--enable-mfu-metrics --fail-on-environ-validation"},
    {Kind::single,
     "--swap-space --block-size --num-gpu-blocks-override --prefix-caching-hash-algo --preemption-mode "
     "--max-seq-len-to-capture --max-cudagraph-capture-size --compilation-config,-cc --optimization-level,-O "
     "--performance-mode --attention-backend --attention-config,-ac --kernel-config --moe-backend --linear-backend "
     "--all2all-backend --mamba-backend --mamba-cache-dtype --mamba-ssm-cache-dtype --mamba-cache-mode "
     "--gdn-prefill-backend --distributed-executor-backend --max-parallel-loading-workers --api-server-count,-asc "
     "--renderer-num-workers --tokenizer-pool-size --num-scheduler-steps --scheduler-delay-factor --stream-interval "
     "--max-num-partial-prefills --max-long-partial-prefills --long-prefill-token-threshold --encoder-cache-size "
     "--guided-decoding-backend --structured-outputs-config --chat-template-content-format --max-logprobs "
     "--mm-processor-cache-gb --mm-processor-cache-type --mm-shm-cache-max-object-size-mb --mm-encoder-tp-mode "
     "--mm-encoder-attn-backend --model-impl --code-revision --safetensors-load-strategy --model-loader-extra-config "
     "--max-loras --max-lora-rank --max-cpu-loras --lora-dtype --uvicorn-log-level --max-log-len --logging-config "
     "--disable-access-log-for-endpoints --show-hidden-metrics-for-version --sse-keep-alive-interval "
     "--h11-max-incomplete-event-size --h11-max-header-count --master-addr --master-port"},
    {Kind::list, "--cudagraph-capture-sizes --cuda-graph-sizes --ignore-patterns --allowed-methods --allowed-headers"},
    {Kind::single,
     "--tensor-parallel-size,-tp --pipeline-parallel-size,-pp --data-parallel-size,-dp --data-parallel-size-local,-dpl "
     "--decode-context-parallel-size,-dcp --prefill-context-parallel-size,-pcp --nnodes,-n",
     "1", kOneDevice},
    {Kind::single, "--node-rank,-r --data-parallel-rank,-dpn --data-parallel-start-rank,-dpr", "0", kOneDevice},
    {Kind::single, "--data-parallel-address,-dpa --data-parallel-rpc-port,-dpp", "", kOneDevice},
    {Kind::flag, "--headless --data-parallel-hybrid-lb,-dph --data-parallel-external-lb,-dpe", "", kOneDevice},
    {Kind::single, "--kv-transfer-config --kv-events-config --ec-transfer-config", "",
     "the KV cache is not shared with other servers"},
    {Kind::single, "--cpu-offload-gb --kv-offloading-size", "0 0.0", kNoOffload},
    {Kind::flag, "--enable-sleep-mode", "", kNoOffload},
    {Kind::flag, "--enable-lora --fully-sharded-loras", "", kNoAdapters},
    {Kind::list, "--lora-modules", "", kNoAdapters},
    {Kind::single, "--speculative-model --num-speculative-tokens --spec-method --spec-model --spec-tokens", "",
     kNoDrafts},
    {Kind::single, "--tokenizer-mode --config-format", "auto hf slow", kOnlyHubFormat},
    {Kind::single, "--hf-config-path", "", "config.json is the model's own; --hf-overrides changes its settings"},
    {Kind::flag, "--skip-tokenizer-init --tokens-only", "", "the tokenizer always loads; prompts may be token ids"},
    {Kind::flag, "--enable-prompt-embeds --enable-mm-embeds --trust-request-chat-template", "", kNoSuchInput},
    {Kind::flag, "--disable-sliding-window", "", "a model attends as its config says; see --hf-overrides"},
    {Kind::single, "--video-pruning-rate", "0 0.0", "every frame's tokens are kept; lower --video-fps instead"},
    {Kind::single, "--scheduling-policy", "fcfs", "requests have no priorities; they share the slots evenly"},
    {Kind::single, "--logprobs-mode", "raw_logprobs", "logprobs are always the model's own"},
    {Kind::single, "--response-role", "assistant", "replies are always the assistant's"},
    {Kind::single, "--tool-parser-plugin --reasoning-parser-plugin --io-processor-plugin --middleware --tool-server",
     "", kNoPython},
    {Kind::single, "--worker-cls --worker-extension-cls --scheduler-cls", "auto", kNoPython},
    {Kind::list, "--logits-processors", "", kNoPython},
    {Kind::single, "--ssl-keyfile --ssl-certfile --ssl-ca-certs --ssl-ciphers", "", kNoTls},
    {Kind::single, "--ssl-cert-reqs", "0", kNoTls},
    {Kind::flag, "--enable-ssl-refresh", "", kNoTls},
    {Kind::single, "--uds --root-path --grpc-port", "", kUseProxy},
    {Kind::flag, "--grpc", "", kUseProxy},
    {Kind::single, "--otlp-traces-endpoint --collect-detailed-traces --profiler-config", "",
     "no traces are exported; see /metrics"},
};

// These set something that Windlass has, in another form.
struct Translation {
  Kind kind;
  const char* flag;
  const char* effect;
  void (*apply)(const std::string& value, ServeFlags& flags);
};

void override_setting(const char* key, const std::string& value, ServeFlags& flags) {
  std::string& overrides = flags.service.model.loading.config_overrides;
  Json all = overrides.empty() ? Json::object() : parse_json(overrides);
  all[key] = parse_json(value);
  overrides = dump(all);
}

void set_video_sampling(const std::string& value, ServeFlags& flags) {
  const Json settings = parse_json(value).flatten();
  for (const auto& [path, setting] : settings.items()) {
    if (path == "/video/num_frames") {
      if (const int frames = parse_as<int>(dump(setting)); frames > 0) flags.service.media.max_video_frames = frames;
    } else if (path == "/video/fps") {
      if (const double fps = parse_real(dump(setting)); fps > 0)
        flags.service.media.video_fps = std::clamp(fps, 0.01, 60.0);
    } else if (!setting.is_null()) {
      throw std::invalid_argument("only video's num_frames and fps can be set, not " + path);
    }
  }
}

void set_task(const std::string& task, ServeFlags& flags) {
  ModelOptions& loading = flags.service.model.loading;
  if (task == "generate") {
    loading.runner = task;
  } else if (task == "score") {
    loading.runner = "pooling";
  } else if (task == "embed" || task == "embedding" || task == "classify") {
    loading.convert = task == "classify" ? task : "embed";
  } else if (task != "auto") {
    throw std::invalid_argument("only auto, generate, embed, classify or score is supported");
  }
}

constexpr Translation kTranslations[] = {
    {Kind::single, "--task", "generate and score set --runner; embed and classify set --convert", set_task},
    {Kind::single, "--rope-scaling", "sets rope_scaling, as --hf-overrides does",
     [](const std::string& value, ServeFlags& flags) { override_setting("rope_scaling", value, flags); }},
    {Kind::single, "--rope-theta", "sets rope_theta, as --hf-overrides does",
     [](const std::string& value, ServeFlags& flags) { override_setting("rope_theta", value, flags); }},
    {Kind::single, "--media-io-kwargs", "video's num_frames and fps are --max-video-frames and --video-fps",
     set_video_sampling},
    {Kind::flag, "--language-model-only", "admits no images or video",
     [](const std::string&, ServeFlags& flags) {
       flags.service.media.max_images = flags.service.media.max_videos = 0;
     }},
    {Kind::flag, "--allow-credentials", "lets the admitted origins send cookies too",
     [](const std::string&, ServeFlags& flags) { flags.access.allows_credentials = true; }},
    {Kind::flag, "--enable-force-include-usage", "puts usage in every chunk of every stream",
     [](const std::string&, ServeFlags& flags) { flags.service.always_include_usage = true; }},
    {Kind::flag, "--return-tokens-as-token-ids", "is the default of a request's return_tokens_as_token_ids",
     [](const std::string&, ServeFlags& flags) { flags.service.tokens_as_ids = true; }},
};

bool is_off(Kind kind, const std::string& value) { return kind == Kind::flag && !parse_switch(value); }

Option& add_hidden(Command& command, Kind kind, const std::string& name, std::function<void(const std::string&)> take) {
  const bool takes_object = name.ends_with("-config") || name.ends_with("-kwargs") || name == "--rope-scaling";
  return command.add({.name = name,
                      .kind = kind,
                      .type = takes_object ? "JSON" : "TEXT",
                      .assign = [take = std::move(take)](const auto& texts) { take(texts.back()); },
                      .is_hidden = true});
}

void add_unused(Command& command, const Unused& group, const std::vector<std::string>& names, ServeFlags& flags) {
  const auto take = [&group, &flags, name = names.front()](const std::string& value) {
    const bool asks_nothing = is_off(group.kind, value) || value.empty() || value == "{}" || value == "None";
    if (group.harmless != nullptr && !asks_nothing && std::ranges::count(split(group.harmless, ' '), value) == 0) {
      const std::string only =
          *group.harmless == '\0' ? "" : "only " + replace_all(group.harmless, " ", " or ") + " is";
      throw std::invalid_argument((only.empty() ? "not" : only) + " supported: " + group.reason);
    }
    flags.without_effect.push_back(name);
  };
  add_hidden(command, group.kind, names.front(), take).aliases.assign(names.begin() + 1, names.end());
}

void print_wrapped(const std::string& heading, const char* flags) {
  constexpr std::size_t kWidth = 100;
  std::cout << '\n' << heading << '\n';
  std::string line = " ";
  for (const std::string& flag : split(flags, ' ')) {
    if (line.size() + flag.size() >= kWidth) std::cout << std::exchange(line, " ") << '\n';
    line += ' ' + flag;
  }
  std::cout << line << '\n';
}

int print_table() {
  std::cout << "`windlass serve --help` lists the flags that vLLM and Windlass share. These are vLLM's others.\n\n"
               "Taken as Windlass's own:\n";
  for (const Alias& alias : kAliases) std::cout << "  " << alias.theirs << " is " << alias.ours << '\n';
  for (const Synonyms& same : kSynonyms) {
    if (std::string_view(same.theirs) == same.ours) continue;  // only its capitals differ
    std::cout << "  " << same.flag << ' ' << replace_all(same.theirs, " ", "|") << " is "
              << (*same.ours == '\0' ? "the default" : same.ours) << '\n';
  }
  for (const Translation& each : kTranslations) std::cout << "  " << each.flag << ": " << each.effect << '\n';
  for (const Unused& group : kUnused) {
    const std::string harmless = group.harmless == nullptr ? "" : replace_all(group.harmless, " ", " or ");
    const std::string refused = harmless.empty() ? "Refused: " : "Refused unless " + harmless + ": ";
    print_wrapped(group.harmless == nullptr ? "Accepted, and change nothing:" : refused + group.reason, group.flags);
  }
  return 0;
}

}  // namespace

void add_vllm_flags(Command& command, ServeFlags& flags) {
  for (const Alias& alias : kAliases) command.named(alias.ours).aliases.emplace_back(alias.theirs);
  for (const Synonyms& same : kSynonyms) {
    for (const std::string& word : split(same.theirs, ' ')) command.named(same.flag).synonyms[word] = same.ours;
  }
  for (const Translation& each : kTranslations) {
    add_hidden(command, each.kind, each.flag, [&](const std::string& value) {
      if (!is_off(each.kind, value)) each.apply(value, flags);
    });
  }
  for (const Unused& group : kUnused) {
    for (const std::string& names : split(group.flags, ' ')) add_unused(command, group, split(names, ','), flags);
  }
}

void add_vllm_flags_command(Command& parent) {
  parent.subcommand("vllm-flags", "List what `serve` does with each of vLLM's flags").on_run(print_table);
}

}  // namespace windlass
