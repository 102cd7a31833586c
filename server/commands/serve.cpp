// windlass serve MODEL
#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <future>

#include "server/commands/serve_flags.h"
#include "server/support/log.h"
#include "server/support/text.h"

namespace windlass {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

// Made before any thread, so that all inherit the mask and the signals reach only `arrive_within`.
class StopSignals {
 public:
  StopSignals() {
    std::signal(SIGPIPE, SIG_IGN);
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    struct sigaction hangup{};
    sigaction(SIGHUP, nullptr, &hangup);
    if (hangup.sa_handler != SIG_IGN) sigaddset(&signals_, SIGHUP);  // nohup asks to outlive it
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  bool arrive_within(milliseconds time) const { return next_within(time) > 0; }
  // A closing terminal sends SIGHUP more than once, so that one is never a call to hurry.
  bool insist_within(milliseconds time) const {
    const int signal = next_within(time);
    return signal > 0 && signal != SIGHUP;
  }

 private:
  int next_within(milliseconds time) const {
    const timespec timeout{0, std::chrono::nanoseconds(time).count()};
    return sigtimedwait(&signals_, nullptr, &timeout);
  }

  sigset_t signals_{};
};

[[noreturn]] void exit_at_once() {
  flush_log();
  std::_Exit(0);
}

// The usual soft limit of 1,024 is fewer than the requests that may wait.
void raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Otherwise each picture's buffers go back to the system, and faulting in the next one's delays its first token.
void keep_freed_buffers() {
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
}

std::unique_ptr<Service> load(const ServiceFlags& flags, const StopSignals& signals) {
  auto loading = std::async(std::launch::async, [&] { return std::make_unique<Service>(flags); });
  while (loading.wait_for(milliseconds(50)) != std::future_status::ready) {
    if (signals.arrive_within({})) exit_at_once();  // nothing to drain, and a download resumes
  }
  malloc_trim(0);  // what parsing and packing left behind
  return loading.get();
}

void announce(const Service& service, const std::string& host, int port, Clock::duration took) {
  const EngineLimits& limits = service.engine->limits();
  const DeviceInfo& device = service.engine->device();
  log_info(service.flags.served_names.front() + " (" + service.info().family + ", " + service.info().weights_name() +
           ") on " + device.name + " (" + device.kernels + "): context of " + std::to_string(limits.max_model_len) +
           " tokens, KV cache of " + std::to_string(limits.cache_tokens));
  const std::string address = host.find(':') == std::string::npos ? host : '[' + host + ']';
  log_info("Ready in " + std::to_string(took / milliseconds(1)) + " ms at http://" + address + ':' +
           std::to_string(port));
}

// False if the time ran out, or another signal cut it short.
bool wait_until_idle(const HttpServer& server, std::chrono::seconds time, const StopSignals& signals) {
  const Clock::time_point deadline = Clock::now() + time;
  while (server.open_requests() > 0) {
    if (Clock::now() >= deadline || signals.insist_within(milliseconds(20))) return false;
  }
  return true;
}

int serve(const ServeFlags& flags) {
  const Clock::time_point started = Clock::now();
  const StopSignals signals;
  if (!flags.without_effect.empty()) log_info("These flags change nothing here: " + join(flags.without_effect, " "));
  raise_descriptor_limit();
  Router router(flags.access);
  HttpServer server(flags.host, flags.port, flags.limits, router);
  const std::unique_ptr<Service> service = load(flags.service, signals);
  if (service->info().vision) keep_freed_buffers();
  router.open(*service);
  announce(*service, flags.host, server.port(), Clock::now() - started);

  while (!signals.arrive_within(milliseconds(500))) {
  }
  router.drain();
  log_info("Stopping, with " + std::to_string(server.open_requests()) + " requests to finish");
  if (!wait_until_idle(server, std::chrono::seconds(flags.drain_seconds), signals)) {
    server.interrupt_all();
    wait_until_idle(server, std::chrono::seconds(1), signals);
    exit_at_once();  // a stalled step or a slow decode would hold up an orderly exit
  }
  server.stop();
  return 0;
}

}  // namespace

void add_serve_command(Command& parent) {
  const auto flags = std::make_shared<ServeFlags>();
  Command command = parent.subcommand("serve", "Serve a model over OpenAI's HTTP API");
  add_serve_flags(command, *flags);
  command.on_run([flags] { return serve(*flags); });
}

}  // namespace windlass
