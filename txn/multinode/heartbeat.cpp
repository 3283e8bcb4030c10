#include "txn/multinode/heartbeat.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <sstream>

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr unsigned roll_version = 2;

}  // namespace

Duration StepParameters::period() const {
  return std::max<Duration>(std::min<Duration>(2s, timeout / 8), parts * 40ms);
}

Duration StepParameters::longest_silence() const { return std::max(timeout, 6 * period()); }

std::string Heartbeat::text() const {
  std::string name = node_name.substr(0, 100);
  std::erase_if(name, [](char letter) { return letter <= ' ' || letter > '~' || letter == '/'; });
  return fmt::format("{},{},{},{},{},{},{}", roll_version, seat, static_cast<unsigned>(phase), beat,
                     wait_status, task, name);
}

std::optional<Heartbeat> Heartbeat::parse(const std::string& text) {
  std::istringstream fields(text);
  const auto number = [&]() -> uint64_t {
    uint64_t value = 0;
    fields >> value;
    if (fields.get() != ',') fields.setstate(std::ios::failbit);
    return value;
  };
  if (const uint64_t version = number(); fields && version != roll_version) {
    throw Error(Failure::bad_data, "the job's nodes have different versions of canny",
                "ask the site to install the same one on all");
  }
  Heartbeat mark{static_cast<uint32_t>(number()), static_cast<Phase>(number()), number(),
                 static_cast<uint32_t>(number()), static_cast<uint32_t>(number())};
  if (!fields || mark.phase > Phase::broken) return std::nullopt;
  fields >> mark.node_name;
  return mark;
}

Duration SilenceTimer::note(uint64_t beat, Duration period) {
  const Duration passed = std::min(since(std::exchange(looked_, Clock::now())), 2 * period);
  return length_ = std::exchange(beat_, beat) == beat ? length_ + passed : Duration();
}

std::vector<Heartbeat> HeartbeatDirectory::read() const {
  std::vector<Heartbeat> marks;
  for (const DirectoryItem& item : directory_.list()) {
    if (std::optional<Heartbeat> mark = Heartbeat::parse(item.name)) marks.push_back(std::move(*mark));
  }
  return marks;
}

void HeartbeatDirectory::post(Heartbeat mark) {
  if (pending_ && directory_.at(pending_->text()).exists()) posted_ = pending_;
  mark.beat = posted_ ? posted_->beat + 1 : 1;
  pending_ = std::move(mark);
  if (posted_) {
    directory_.rename(posted_->text(), directory_, pending_->text());
  } else {
    directory_.open_file(pending_->text(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR).close();
  }
  posted_ = std::exchange(pending_, std::nullopt);
}

}  // namespace canny
