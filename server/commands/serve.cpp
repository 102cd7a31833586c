// windlass serve MODEL
#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <future>

#include "server/api/router.h"
#include "server/api/service.h"
#include "server/log.h"

namespace windlass {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

struct ServeFlags {
  ServiceFlags service;
  std::string host = "127.0.0.1";
  int port = 8000;
  AccessFlags access;
  HttpLimits limits;
  int drain_seconds = 40;
};

// Made before any thread, so that all inherit the mask and the signals reach only `arrive_within`.
class StopSignals {
 public:
  StopSignals() {
    std::signal(SIGPIPE, SIG_IGN);
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  bool arrive_within(milliseconds time) const {
    const timespec timeout{0, std::chrono::nanoseconds(time).count()};
    return sigtimedwait(&signals_, nullptr, &timeout) > 0;
  }

 private:
  sigset_t signals_{};
};

// The usual soft limit of 1,024 is fewer than the requests that may wait.
void raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::unique_ptr<Service> load(const ServiceFlags& flags, const StopSignals& signals) {
  auto loading = std::async(std::launch::async, [&] { return std::make_unique<Service>(flags); });
  while (loading.wait_for(milliseconds(50)) != std::future_status::ready) {
    if (signals.arrive_within({})) std::_Exit(0);  // nothing to drain, and a download resumes
  }
  malloc_trim(0);  // what parsing and packing left behind
  return loading.get();
}

void announce(const Service& service, const std::string& host, int port, Clock::duration took) {
  const EngineLimits& limits = service.engine->limits();
  const DeviceInfo& device = service.engine->device();
  log_info(service.flags.served_names.front() + " (" + service.info().family + ", " +
           std::string(name_of(service.info().weight_type)) + ") on " + device.name + " (" + device.kernels +
           "): context of " + std::to_string(limits.max_model_len) + " tokens, KV cache of " +
           std::to_string(limits.pages * limits.page_size));
  const std::string address = host.find(':') == std::string::npos ? host : '[' + host + ']';
  log_info("Ready in " + std::to_string(took / milliseconds(1)) + " ms at http://" + address + ':' +
           std::to_string(port));
}

// False if the time ran out, or another signal cut it short.
bool wait_until_idle(const HttpServer& server, std::chrono::seconds time, const StopSignals& signals) {
  const Clock::time_point deadline = Clock::now() + time;
  while (server.open_requests() > 0) {
    if (Clock::now() >= deadline || signals.arrive_within(milliseconds(20))) return false;
  }
  return true;
}

int serve(const ServeFlags& flags) {
  const Clock::time_point started = Clock::now();
  const StopSignals signals;
  raise_descriptor_limit();
  Router router(flags.access);
  HttpServer server(flags.host, flags.port, flags.limits, router);
  const std::unique_ptr<Service> service = load(flags.service, signals);
  router.open(*service);
  announce(*service, flags.host, server.port(), Clock::now() - started);

  while (!signals.arrive_within(milliseconds(500))) {
  }
  router.drain();
  log_info("Stopping, with " + std::to_string(server.open_requests()) + " requests to finish");
  if (!wait_until_idle(server, std::chrono::seconds(flags.drain_seconds), signals)) {
    server.interrupt_all();
    wait_until_idle(server, std::chrono::seconds(1), signals);
    std::_Exit(0);  // a stalled step or a slow decode would hold up an orderly exit
  }
  server.stop();
  return 0;
}

void add_service_flags(Command& command, ServiceFlags& flags) {
  add_model_flags(command, flags.model);
  command.option("--served-model-name", flags.served_names, "Names to answer to; MODEL by default").greedy();
  command.option("--tokenizer", flags.tokenizer, "A folder or Hugging Face name to take the tokenizer from");
  command.option("--chat-template", flags.chat_template, "A Jinja file, or the template itself");
  command.option("--max-n", flags.max_choices, "Most choices that a request may ask for").within(1, 1024);
  MediaLimits& media = flags.media;
  command.option("--max-image-pixels", media.max_image_pixels, "Most pixels in an image or frame").at_least(1);
  command.option("--max-request-pixels", media.max_request_pixels, "Most pixels in a request").at_least(1);
  command.option("--video-fps", media.video_fps, "Frames taken from each second of video").within(0.01, 60);
  command.option("--max-video-frames", media.max_video_frames, "Most frames taken from a video").at_least(1);
  command.option("--video-timeout", media.video_timeout_seconds, "Seconds allowed for decoding a video").at_least(1);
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

void add_serve_command(Command& parent) {
  const auto flags = std::make_shared<ServeFlags>();
  Command command = parent.subcommand("serve", "Serve a model over OpenAI's HTTP API");
  add_service_flags(command, flags->service);
  add_http_flags(command, *flags);
  command.on_run([flags] { return serve(*flags); });
}

}  // namespace windlass
