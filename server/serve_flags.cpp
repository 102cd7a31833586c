#include "server/serve_flags.h"

namespace windlass {
namespace {

void add_service_flags(Command& command, ServiceFlags& flags) {
  add_model_flags(command, flags.model);
  command.option("--served-model-name", flags.served_names, "Names to answer to; MODEL by default").greedy();
  command.option("--tokenizer", flags.tokenizer, "A folder or Hugging Face name to take the tokenizer from");
  command.option("--chat-template", flags.chat_template, "A Jinja file, or the template itself");
  command.option("--max-n", flags.max_choices, "Most choices that a request may ask for").within(1, 1024);
  command.option("--max-json-depth", flags.max_json_depth, "Deepest nesting in a body or schema").within(8, 512);
  MediaLimits& media = flags.media;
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
  command.option("--api-key", flags.access.api_keys, "A key that clients must send; there may be several");
  command.option("--allowed-origins", flags.access.allowed_origins, "Browser origins to admit besides localhost, or *");
  HttpLimits& limits = flags.limits;
  command.option("--max-body-bytes", limits.max_body_bytes, "Largest request body").within(1, 1 << 30);
  command.option("--max-total-body-bytes", limits.max_total_body_bytes, "Most bytes in all bodies at once").at_least(1);
  command.option("--max-unread-bytes", limits.max_unread_bytes, "Most output a client may leave unread").at_least(1);
  command.option("--header-timeout", limits.header_timeout_seconds, "Seconds allowed for sending headers").at_least(1);
  command.option("--keep-alive-timeout", limits.keep_alive_seconds, "Seconds to keep an idle connection").at_least(1);
  command.option("--drain-timeout", flags.drain_seconds, "Seconds for requests to finish after SIGTERM").at_least(0);
}

}  // namespace

void add_serve_flags(Command& command, ServeFlags& flags) {
  add_service_flags(command, flags.service);
  add_http_flags(command, flags);
}

}  // namespace windlass
