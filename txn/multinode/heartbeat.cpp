#include "txn/multinode/heartbeat.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <sstream>

#include "txn/base/error.hpp"

namespace canny {
namespace {

// These values are part of the protocol, because each process judges the others' silence by them.
constexpr unsigned heartbeat_version = 2;
constexpr Duration usual_heartbeat_interval = std::chrono::seconds(2);
constexpr int heartbeats_per_timeout = 8;
constexpr Duration min_heartbeat_interval_per_part = std::chrono::milliseconds(40);
constexpr int min_missed_heartbeats = 6;

// The whole heartbeat must fit in a file name.
constexpr size_t max_node_name_length = 100;

}  // namespace

Duration StepParameters::heartbeat_interval() const {
  const Duration wanted = std::min<Duration>(usual_heartbeat_interval, timeout / heartbeats_per_timeout);
  return std::max<Duration>(wanted, parts * min_heartbeat_interval_per_part);
}

Duration StepParameters::max_silence() const {
  return std::max(timeout, min_missed_heartbeats * heartbeat_interval());
}

std::string Heartbeat::file_name() const {
  std::string name = node_name.substr(0, max_node_name_length);
  std::erase_if(name, [](char letter) { return letter <= ' ' || letter > '~' || letter == '/'; });
  return fmt::format("{},{},{},{},{},{},{}", heartbeat_version, index, static_cast<unsigned>(phase), sequence,
                     wait_status, rank, name);
}

std::optional<Heartbeat> Heartbeat::parse(const std::string& file_name) {
  std::istringstream fields(file_name);
  const auto read_number = [&]() -> uint64_t {
    uint64_t value = 0;
    fields >> value;
    if (fields.get() != ',') fields.setstate(std::ios::failbit);
    return value;
  };
  if (const uint64_t version = read_number(); fields && version != heartbeat_version) {
    throw Error(ErrorKind::bad_data, "the job's nodes have different versions of canny",
                "ask the site to install the same one on all");
  }
  Heartbeat heartbeat;
  heartbeat.index = static_cast<uint32_t>(read_number());
  heartbeat.phase = static_cast<Phase>(read_number());
  heartbeat.sequence = read_number();
  heartbeat.wait_status = static_cast<uint32_t>(read_number());
  heartbeat.rank = static_cast<uint32_t>(read_number());
  if (!fields || heartbeat.phase > Phase::broken) return std::nullopt;
  fields >> heartbeat.node_name;
  return heartbeat;
}

Duration SilenceTimer::update(uint64_t sequence, Duration interval) {
  const Duration elapsed = std::min(since(updated_at_), 2 * interval);
  updated_at_ = Clock::now();
  silence_ = sequence == sequence_ ? silence_ + elapsed : Duration();
  sequence_ = sequence;
  return silence_;
}

std::vector<Heartbeat> HeartbeatDirectory::read() const {
  std::vector<Heartbeat> heartbeats;
  for (const DirectoryItem& item : directory_.list()) {
    if (std::optional<Heartbeat> heartbeat = Heartbeat::parse(item.name))
      heartbeats.push_back(std::move(*heartbeat));
  }
  return heartbeats;
}

void HeartbeatDirectory::post(Heartbeat heartbeat) {
  if (pending_ && directory_.at(pending_->file_name()).exists()) posted_ = pending_;
  heartbeat.sequence = posted_ ? posted_->sequence + 1 : 1;
  pending_ = std::move(heartbeat);
  if (posted_) {
    directory_.rename(posted_->file_name(), directory_, pending_->file_name());
  } else {
    directory_.open_file(pending_->file_name(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR).close();
  }
  posted_ = std::move(pending_);
  pending_.reset();
}

}  // namespace canny
