#include "server/commands/serve_flags.h"

#include "server/chat/reply_syntax.h"
#include "server/commands/vllm_flags.h"
#include "server/loading/speculation_flag.h"
#include "server/support/json.h"
#include "server/support/text.h"

namespace windlass {
namespace {

// JSON, in which a kind may also have an object with a `count`; or the older image=2,video=1.
void set_media_counts(const std::string& text, MediaLimits& limits) {
  Json counts = Json::object();
  if (trim(text).starts_with('{')) {
    counts = parse_json(text);
  } else {
    for (const std::string& pair : split(text, ',')) {
      counts[std::string(trim(pair.substr(0, pair.find('='))))] = parse_integer(pair.substr(pair.find('=') + 1));
    }
  }
  for (const auto& [kind, limit] : counts.items()) {
    const int count = parse_as<int>(dump(limit.is_object() ? limit.value("count", Json(INT32_MAX)) : limit));
    if (count < 0) throw std::invalid_argument("the count for " + kind + " is negative");
    if (kind == "image") {
      limits.max_images = count;
    } else if (kind == "video") {
      limits.max_videos = count;
    } else if (kind != "audio") {
      throw std::invalid_argument("'" + kind + "' is not one of image, video, audio");
    }
  }
}

// Frames are chosen before the model's processor sees them, so `fps` is the server's.
void set_processor_kwargs(const std::string& text, ServiceFlags& flags) {
  std::optional<Json> kwargs = try_parse_json(text);
  flags.model.loading.processor_kwargs = text;
  if (!kwargs || !kwargs->contains("fps")) return;
  flags.media.video_fps = parse_real(dump(kwargs->at("fps")));
  if (flags.media.video_fps < 0.01 || flags.media.video_fps > 60) throw std::invalid_argument("fps is not 0.01 to 60");
  kwargs->erase("fps");
  flags.model.loading.processor_kwargs = dump(*kwargs);
}

void add_generation_flags(Command& command, ServiceFlags& flags) {
  command.option("--seed", flags.seed, "Seeds the requests that bring no seed, in their order");
  command.option("--generation-config", flags.generation_config,
                 "Sampling defaults: auto is the model's, vllm is none, or a folder with generation_config.json");
  command.option("--override-generation-config", flags.generation_overrides, "Sampling defaults to set").json();
  command.option("--default-chat-template-kwargs", flags.template_kwargs, "Variables for the chat template").json();
  command.option("--tool-call-parser", flags.tool_call_parser, "How calls are written, if not as the template shows")
      .one_of(tool_parser_names());
  command.option("--reasoning-parser", flags.reasoning_parser, "How reasoning is written, if the template has none")
      .one_of(reasoning_parser_names());
}

void add_service_flags(Command& command, ServiceFlags& flags) {
  add_model_flags(command, flags.model);
  command.option("--served-model-name", flags.served_names, "Names to answer to; MODEL by default").greedy();
  command.option("--tokenizer", flags.tokenizer, "A folder or Hugging Face name to take the tokenizer from");
  command.option("--tokenizer-revision", flags.tokenizer_revision, "The tokenizer's branch, tag or commit");
  command.option("--chat-template", flags.chat_template, "A Jinja file, or the template itself");
  command.option("--max-n", flags.max_choices, "Most choices that a request may ask for").within(1, 1024);
  command.option("--max-json-depth", flags.max_json_depth, "Deepest nesting in a body or schema").within(8, 512);
  command.option("--response-store-bytes", flags.response_store_bytes, "Memory for recent responses; 0 keeps none");
  const auto set_speculation = [&flags](const std::string& text) { flags.speculation = read_speculation(text); };
  command
      .option<std::string>("--speculative-config", set_speculation,
                           R"(off, or such as {"method": "mtp"} or {"model": "NAME"}; on by default)")
      .json()
      .takes_text = true;
  add_generation_flags(command, flags);
}

void add_media_flags(Command& command, ServiceFlags& flags) {
  MediaLimits& media = flags.media;
  command.named("--mm-processor-kwargs").assign = [&](const auto& texts) { set_processor_kwargs(texts.back(), flags); };
  const auto set_counts = [&media](const std::string& text) { set_media_counts(text, media); };
  command.option<std::string>("--limit-mm-per-prompt", set_counts, R"(Most in a request, as {"image": 4, "video": 1})")
      .json()
      .takes_text = true;
  command.option("--max-prepared-media-bytes", media.max_prepared_bytes, "Memory for media that the engine holds")
      .at_least(1);
  command.option("--max-image-pixels", media.max_image_pixels, "Most pixels in an image or frame").at_least(1);
  command.option("--max-request-pixels", media.max_request_pixels, "Most pixels in a request").at_least(1);
  command.option("--video-fps", media.video_fps, "Frames taken from each second of video").within(0.01, 60);
  command.option("--max-video-frames", media.max_video_frames, "Most frames taken from a video").at_least(1);
  command.option("--video-timeout", media.video_timeout_seconds, "Seconds allowed for decoding a video").at_least(1);
  command.option("--allowed-media-domains", flags.media_domains, "Hosts that media may be downloaded from").greedy();
  command.option("--allowed-local-media-path", flags.media_folder, "A folder that file: URLs may read from");
  command.option("--max-media-bytes", media.max_media_bytes, "Most bytes that a request's URLs may name").at_least(1);
  command.option("--media-timeout", media.download_timeout_seconds, "Seconds for a request's downloads").at_least(1);
}

void add_http_flags(Command& command, ServeFlags& flags) {
  command.option("--host", flags.host, "The address to listen on; 0.0.0.0 is all of them");
  command.option("--port", flags.port, "The port; 0 takes any free one").within(0, 65535);
  Option& keys =
      command.option("--api-key", flags.access.api_keys, "A key that clients must send; there may be several");
  keys.holds_secrets = true;
  keys.other_variable = "VLLM_API_KEY";
  command.option("--allowed-origins", flags.access.allowed_origins, "Browser origins to admit besides localhost, or *");
  HttpLimits& limits = flags.limits;
  command.option("--max-body-bytes", limits.max_body_bytes, "Largest request body").within(1, 1 << 30);
  command.option("--max-total-body-bytes", limits.max_total_body_bytes, "Most bytes in all bodies at once").at_least(1);
  command.option("--max-unread-bytes", limits.max_unread_bytes, "Unread output that pauses a stream").at_least(1);
  command.option("--header-timeout", limits.header_timeout_seconds, "Seconds allowed for sending headers").at_least(1);
  command.option("--keep-alive-timeout", limits.keep_alive_seconds, "Seconds to keep an idle connection").at_least(1);
  command.option("--drain-timeout", flags.drain_seconds, "Seconds for requests to finish after SIGTERM").at_least(0);
}

}  // namespace

void add_serve_flags(Command& command, ServeFlags& flags) {
  add_service_flags(command, flags.service);
  add_media_flags(command, flags.service);
  add_http_flags(command, flags);
  add_vllm_flags(command, flags);
}

}  // namespace windlass
