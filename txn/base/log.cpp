#include "txn/base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <atomic>
#include <memory>

namespace canny::log {
namespace {

std::atomic<Level>& threshold() {
  static std::atomic<Level> level{Level::notice};
  return level;
}

spdlog::logger make_logger(const char* pattern) {
  spdlog::logger logger("canny", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger.set_pattern(pattern);
  logger.set_level(spdlog::level::trace);
  return logger;
}

}  // namespace

void set_level(Level level) { threshold() = level; }

bool enabled(Level level) { return level >= threshold().load(std::memory_order_relaxed); }

void write(Level level, std::string_view message) {
  static spdlog::logger diagnostics = make_logger("%n: [%T.%e %t] %v");
  static spdlog::logger notices = make_logger("%n: %v");
  static spdlog::logger warnings = make_logger("%n: %l: %v");
  switch (level) {
    case Level::trace: diagnostics.log(spdlog::level::trace, message); break;
    case Level::debug: diagnostics.log(spdlog::level::debug, message); break;
    case Level::notice: notices.log(spdlog::level::info, message); break;
    default: warnings.log(spdlog::level::warn, message); break;
  }
}

}  // namespace canny::log
