#include "server/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/ansicolor_sink.h>

namespace windlass {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("windlass", std::make_shared<spdlog::sinks::ansicolor_stderr_sink_mt>());
    made.set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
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

}  // namespace windlass
