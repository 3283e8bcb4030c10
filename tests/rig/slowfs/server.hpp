// The model of a loaded NFS server and of its client's caches. doc/testing.md describes it.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "tests/rig/slowfs/stale_cache.hpp"

namespace slowfs {

constexpr std::chrono::seconds cache_time{3};

// Zero switches a limit off.
struct Settings {
  double round_trip_us = 0;
  double link_mbps = 0;
  double slots = 0;
  double quota_mb = 0;
  std::optional<int64_t> quota_files;  // here zero is a limit
  std::chrono::seconds stale_time{0};
  uint64_t tail_every = 0;
  double tail_mbps = 0;
  bool all_users = false;
  bool root_squash = false;
  bool refuse_links = false;
  bool refuse_locks = false;

  static Settings from_environment();
};

enum class Drive { healthy, slow };
enum class Outage { none, failing, hanging };

// Makes the calling thread wait as long as the modelled server would. Any thread may call.
class Server {
 public:
  explicit Server(const Settings& settings) : settings_(settings), stale_cache_(settings.stale_time) {}

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] std::string counters() const;

  // Null unless the settings ask for stale caches.
  StaleCache* stale_cache() { return settings_.stale_time.count() > 0 ? &stale_cache_ : nullptr; }

  void set_outage(Outage outage);
  // Waits while the server hangs. Returns false if the request is to fail.
  bool admit_request();

  void round_trip();
  void send(size_t bytes);
  // Returns false if the bytes are over the quota, and so are to be dropped.
  bool receive(size_t bytes, Drive drive);
  void place_new_file(ino_t inode);
  Drive drive_of(ino_t inode);
  // Counts a create against the quota, or returns false. A create that then fails is to be refunded.
  bool charge_create();
  void refund_create() { --creates_; }
  void lift_quota() { quota_lifted_ = true; }
  void lift_bandwidth() { bandwidth_lifted_ = true; }

  // An NFS client caches "no such name", and creates a name in one round trip, where FUSE sends a lookup
  // first. So a miss is paid once, and it covers the create that follows it.
  void look_up_missing(const std::string& path, pid_t caller);
  void add_name(const std::string& path, pid_t caller);

  // Attributes ride on the reply to a change or a listing, so the refresh that follows one is free.
  void fetch_attributes(ino_t inode);
  void cache_attributes(ino_t inode);

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point reserve_link(size_t bytes);

  const Settings settings_;
  StaleCache stale_cache_;
  std::atomic<Outage> outage_ = Outage::none;
  std::atomic<bool> quota_lifted_;
  std::atomic<bool> bandwidth_lifted_;
  std::atomic<int64_t> creates_;
  std::atomic<uint64_t> in_flight_, round_trips_, bytes_read_, bytes_written_, files_created_;

  std::mutex mutex_;  // guards all below
  Clock::time_point link_free_;
  std::unordered_map<std::string, Clock::time_point> missing_until_;
  std::unordered_map<pid_t, std::string> last_paid_miss_;
  std::unordered_map<ino_t, Clock::time_point> fresh_until_;
  std::unordered_set<ino_t> on_slow_drives_;
};

}  // namespace slowfs
