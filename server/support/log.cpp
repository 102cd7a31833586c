#include "server/support/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <thread>

namespace windlass {
namespace {

constexpr std::size_t kMaxWaitingBytes = 256 << 10;
constexpr std::chrono::seconds kLongestFlush{1};

// A write to a pipe, socket or terminal waits for its reader, so a thread of its own makes those.
class StandardError {
 public:
  StandardError() {
    struct stat target{};
    if (fstat(STDERR_FILENO, &target) != 0 || S_ISREG(target.st_mode)) return;
    has_writer_ = true;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);  // the thread inherits the mask, and so takes no signals
    std::thread([this] { write_forever(); }).detach();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    std::atexit(flush_log);
  }

  bool write(std::string_view text) {
    const std::lock_guard lock(mutex_);
    if (!has_writer_) return write_all(text);
    if (!waiting_.empty() && waiting_.size() + text.size() > kMaxWaitingBytes) return false;
    waiting_ += text;
    changed_.notify_all();
    return true;
  }

  void flush() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kLongestFlush, [this] { return waiting_.empty() && !writing_; });
  }

  std::atomic<std::int64_t> dropped = 0;

 private:
  static bool write_all(std::string_view text) {
    while (!text.empty()) {
      const ssize_t count = ::write(STDERR_FILENO, text.data(), text.size());
      if (count < 0 && errno != EINTR) return false;
      text.remove_prefix(std::max<ssize_t>(count, 0));
    }
    return true;
  }

  [[noreturn]] void write_forever() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return !waiting_.empty(); });
      const std::string text = std::exchange(waiting_, {});
      writing_ = true;
      lock.unlock();
      if (!write_all(text)) dropped += std::ranges::count(text, '\n');
      lock.lock();
      writing_ = false;
      changed_.notify_all();
    }
  }

  bool has_writer_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string waiting_;
  bool writing_ = false;
};

// Never destroyed, as its thread may be stuck in a write when the program ends.
StandardError& standard_error() {
  static StandardError& instance = *new StandardError;
  return instance;
}

class DroppingSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t lines;
    if (unreported_ > 0) {
      const std::string note = std::to_string(unreported_) + " log lines were dropped, since stderr was not being read";
      formatter_->format({message.logger_name, spdlog::level::warn, note}, lines);
    }
    formatter_->format(message, lines);
    const bool written = standard_error().write({lines.data(), lines.size()});
    unreported_ = written ? 0 : unreported_ + 1;
    if (!written) ++standard_error().dropped;
  }

  void flush_() override {}

  std::int64_t unreported_ = 0;
};

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("windlass", std::make_shared<DroppingSink>());
    made.set_pattern("%Y-%m-%d %H:%M:%S.%e %l %v");
    return made;
  }();
  return instance;
}

void write(spdlog::level::level_enum level, std::string_view message) {
  std::string line;
  for (const char letter : message) {
    if (std::iscntrl(static_cast<unsigned char>(letter)) != 0) {
      line += fmt::format("\\x{:02x}", static_cast<int>(letter));
    } else {
      line += letter;
    }
  }
  logger().log(level, spdlog::string_view_t(line));
}

}  // namespace

void set_log_level(const std::string& level) { logger().set_level(spdlog::level::from_str(level)); }

void log_info(std::string_view message) { write(spdlog::level::info, message); }
void log_warning(std::string_view message) { write(spdlog::level::warn, message); }
void log_error(std::string_view message) { write(spdlog::level::err, message); }
void log_progress(std::string_view text) { standard_error().write(text); }

std::int64_t dropped_log_lines() { return standard_error().dropped; }
void flush_log() { standard_error().flush(); }

}  // namespace windlass
