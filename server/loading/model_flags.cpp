#include "server/loading/model_flags.h"

#include <map>

#include "model_runner/model_size.h"
#include "scheduler/sizing.h"
#include "server/support/log.h"

namespace windlass {
namespace {

void add_loading_flags(Command& command, ModelOptions& loading) {
  static const std::map<std::string, std::optional<DType>> kTypes = {
      {"auto", std::nullopt}, {"float32", DType::f32}, {"bfloat16", DType::bf16}, {"float16", DType::f16}};
  const auto set_type = [&loading](const std::string& name) { loading.dtype = kTypes.at(name); };
  const auto set_format = [&loading](const std::string& name) { loading.dummy_weights = name == "dummy"; };
  command.option<std::string>("--dtype", set_type, "Convert the weights; auto keeps them as stored")
      .one_of({"auto", "float32", "bfloat16", "float16"});
  command
      .option("--quantization", loading.quantization,
              "q8, q4 or fp8 converts while loading; a stored format needs no flag")
      .one_of({"q8", "q4", "fp8", "q4_k_m", "awq", "gptq", "compressed-tensors", "modelopt", "mxfp4"});
  const auto set_cache = [&loading](const std::string& name) {
    loading.cache_type = name == "fp8" ? std::optional(DType::fp8) : std::nullopt;
  };
  command.option<std::string>("--kv-cache-dtype", set_cache, "fp8 holds twice the tokens; auto is the weights' type")
      .one_of({"auto", "fp8"});
  command.option<std::string>("--load-format", set_format, "dummy makes seeded random weights from config.json")
      .one_of({"auto", "safetensors", "dummy"});
  command
      .option("--mm-processor-kwargs", loading.processor_kwargs,
              "A JSON object with min_pixels, max_pixels, do_image_splitting or max_soft_tokens")
      .json();
  command.option("--mmproj", loading.projector, "A GGUF model's vision tower, or none; by default, the one beside it");
  command.option("--hf-overrides", loading.config_overrides, "Settings to merge into config.json").json();
  command.option("--runner", loading.runner, "Whether the model generates text, or pools it into vectors and scores")
      .one_of({"auto", "generate", "pooling"});
  command.option("--convert", loading.convert, "Make a text model embed, or score pairs")
      .one_of({"auto", "none", "embed", "classify"});
  command.option("--pooler-config", loading.pooler_config, "A JSON object with pooling_type or normalize").json();
}

void add_hub_flags(Command& command, HubQuery& hub) {
  command.option("--revision", hub.revision, "The branch, tag or commit of a Hugging Face name");
  command.option("--download-dir", hub.cache, "The cache of models, instead of huggingface_hub's");
  command.option("--hf-token", hub.token, "The hub's token, instead of HF_TOKEN or the stored one").bare_value = "true";
}

void add_engine_flags(Command& command, EngineOptions& engine) {
  command.option("--max-model-len", engine.max_model_len, "Most tokens in a prompt and its reply; auto is what fits")
      .at_least(2);
  command.option("--max-num-seqs", engine.max_num_seqs, "Most sequences in a step").at_least(1);
  command.option("--max-num-batched-tokens", engine.max_num_batched_tokens, "Most tokens in a step").at_least(1);
  command.option("--kv-cache-memory-bytes", engine.kv_cache_memory_bytes, "Size of the KV cache, such as 4G")
      .at_least(1);
  command.option("--image-cache-memory-bytes", engine.embedding_cache_bytes, "Size of the cache of image embeddings")
      .at_least(1);
  command.option("--gpu-memory-utilization", engine.gpu_memory_utilization, "Share of the GPU's total memory to use")
      .within(0.01, 1);
  command.flag("--no-enable-prefix-caching", engine.enable_prefix_caching, "Never reuse a prompt's prefix", false);
  command.option("--max-queued-requests", engine.max_queued_requests, "Waiting requests, past which comes a 429")
      .at_least(1);
  command.option("--disable-pass", engine.passes.disabled, "Skip a compiler pass; `windlass graph` lists them");
  command
      .option("--activations-scale-factor", engine.passes.activations_scale_factor,
              "In float16, Linears run scaled down by this")
      .within(1, 65504);
}

}  // namespace

void add_device_flags(Command& command, DeviceOptions& device) {
  command.option("--device", device.device, "auto, cpu, gpu[:N] (a real GPU) or opencl[:N] (any OpenCL device)");
  command.option("--gpu-tier", device.gpu_tier, "Which GPU kernels to use; auto takes the fastest");
  command.flag("--batch-invariant", device.batch_invariant, "On a GPU too, no result depends on other requests")
      .other_variable = "VLLM_BATCH_INVARIANT";
  command.option("--threads", device.threads, "CPU threads; 0 is one for each usable core").within(0, 4096);
}

void add_model_flags(Command& command, ModelFlags& flags) {
  Option& model =
      command.option("MODEL", flags.model, "A folder, a GGUF file, or a Hugging Face name; also --model").required();
  model.default_variable = "WINDLASS_DEFAULT_MODEL";
  add_hub_flags(command, flags.hub);
  add_loading_flags(command, flags.loading);
  add_device_flags(command, flags.device);
  add_engine_flags(command, flags.engine);
  command.option<std::string>("--log-level", set_log_level, "The least severe messages to log")
      .one_of({"info", "warning", "error", "off"});
}

std::filesystem::path resolve_model(const ModelFlags& flags) {
  HubQuery query = flags.hub;
  query.weights = !flags.loading.dummy_weights;
  query.projector = flags.loading.projector.empty();
  query.before_weights = [&](const std::filesystem::path& folder) {
    const std::unique_ptr<Model> model = outline_model(folder, flags.loading);
    DeviceOptions device = flags.device;
    device.build_ahead = false;
    const auto fit = [&](std::unique_ptr<Backend> backend) {
      size_steps(model->info(), measure(*model, *backend), *backend, flags.engine);
    };
    start_on_device(device, fit, [](const std::string&) {});
  };
  return find_model(flags.model, query);
}

}  // namespace windlass
