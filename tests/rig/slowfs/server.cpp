#include "tests/rig/slowfs/server.hpp"

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <utility>

namespace slowfs {
namespace {

double setting(const char* name, double fallback = 0) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stod(text) : fallback;
}

std::chrono::nanoseconds microseconds(double count) {
  return std::chrono::nanoseconds(static_cast<int64_t>(1000 * count));
}

}  // namespace

Settings Settings::from_environment() {
  const auto quota_files = static_cast<int64_t>(setting("SLOWFS_QUOTA_FILES", -1));
  return {.round_trip_us = setting("SLOWFS_RTT_US", 2000),
          .link_mbps = setting("SLOWFS_MBPS"),
          .slots = setting("SLOWFS_SLOTS"),
          .quota_mb = setting("SLOWFS_QUOTA_MB"),
          .quota_files = quota_files >= 0 ? std::optional(quota_files) : std::nullopt,
          .stale_time = std::chrono::seconds(static_cast<int64_t>(setting("SLOWFS_STALE_S"))),
          .tail_every = static_cast<uint64_t>(setting("SLOWFS_TAIL_EVERY")),
          .tail_mbps = setting("SLOWFS_TAIL_MBPS", 1),
          .all_users = setting("SLOWFS_ALL_USERS") != 0,
          .root_squash = setting("SLOWFS_ROOT_SQUASH") != 0,
          .refuse_links = setting("SLOWFS_REFUSE_LINKS") != 0,
          .refuse_locks = setting("SLOWFS_REFUSE_LOCKS") != 0};
}

std::string Server::counters() const {
  return "round_trips=" + std::to_string(round_trips_) + " bytes_read=" + std::to_string(bytes_read_) +
         " bytes_written=" + std::to_string(bytes_written_) +
         " files_created=" + std::to_string(files_created_);
}

void Server::set_outage(Outage outage) {
  outage_ = outage;
  outage_.notify_all();
}

bool Server::admit_request() {
  outage_.wait(Outage::hanging);
  return outage_ != Outage::failing;
}

bool Server::charge_create() {
  if (!settings_.quota_files || quota_lifted_ || ++creates_ <= *settings_.quota_files) return true;
  refund_create();
  return false;
}

// Past the server's slots, latency grows faster than load, so more workers lose throughput.
void Server::round_trip() {
  ++round_trips_;
  const auto in_flight = static_cast<double>(++in_flight_);
  const double load = settings_.slots > 0 ? std::max(1.0, in_flight / settings_.slots) : 1;
  std::this_thread::sleep_for(microseconds(settings_.round_trip_us * load * load));
  --in_flight_;
}

Server::Clock::time_point Server::reserve_link(size_t bytes) {
  if (settings_.link_mbps == 0 || bandwidth_lifted_) return Clock::now();
  // The slack keeps a sleeper's late waking from counting as an idle link.
  constexpr std::chrono::milliseconds slack{2};
  const std::lock_guard lock(mutex_);
  link_free_ = std::max(link_free_, Clock::now() - slack);
  return link_free_ += microseconds(static_cast<double>(bytes) / settings_.link_mbps);
}

void Server::send(size_t bytes) {
  bytes_read_ += bytes;
  std::this_thread::sleep_until(reserve_link(bytes));
}

bool Server::receive(size_t bytes, Drive drive) {
  auto done = reserve_link(bytes);
  if (drive == Drive::slow) {
    done = std::max(done, Clock::now() + microseconds(static_cast<double>(bytes) / settings_.tail_mbps));
  }
  std::this_thread::sleep_until(done);
  const auto total = static_cast<double>(bytes_written_ += bytes);
  return settings_.quota_mb == 0 || quota_lifted_ || total <= settings_.quota_mb * 1e6;
}

void Server::place_new_file(ino_t inode) {
  const uint64_t nth = ++files_created_;
  if (settings_.tail_every == 0) return;
  const std::lock_guard lock(mutex_);
  on_slow_drives_.erase(inode);
  if (nth % settings_.tail_every == 0) on_slow_drives_.insert(inode);
}

Drive Server::drive_of(ino_t inode) {
  const std::lock_guard lock(mutex_);
  return on_slow_drives_.contains(inode) ? Drive::slow : Drive::healthy;
}

void Server::look_up_missing(const std::string& path, pid_t caller) {
  {
    const std::lock_guard lock(mutex_);
    auto& until = missing_until_[path];
    const bool cached = until > Clock::now();
    last_paid_miss_[caller] = cached ? "" : path;
    if (cached) return;
    until = Clock::now() + cache_time;
  }
  round_trip();
}

void Server::add_name(const std::string& path, pid_t caller) {
  {
    const std::lock_guard lock(mutex_);
    missing_until_.erase(path);
    if (std::exchange(last_paid_miss_[caller], "") == path) return;
  }
  round_trip();
}

void Server::fetch_attributes(ino_t inode) {
  {
    const std::lock_guard lock(mutex_);
    auto& until = fresh_until_[inode];
    if (until > Clock::now()) return;
    until = Clock::now() + cache_time;
  }
  round_trip();
}

void Server::cache_attributes(ino_t inode) {
  const std::lock_guard lock(mutex_);
  fresh_until_[inode] = Clock::now() + cache_time;
}

}  // namespace slowfs
