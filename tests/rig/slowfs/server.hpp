// The model of a loaded NFS server and of its client's caches. doc/testing.md describes it.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>

namespace slowfs {

constexpr std::chrono::seconds cache_time{3};

// Zero switches a limit off.
struct Settings {
  double round_trip_us = 0;
  double link_mbps = 0;
  double slots = 0;
  double quota_mb = 0;
  uint64_t tail_every = 0;
  double tail_mbps = 0;
  bool all_users = false;
  bool root_squash = false;
  bool refuse_links = false;
  bool refuse_locks = false;

  static Settings from_environment();
};

enum class Drive { healthy, slow };

// Makes the calling thread wait as long as the modelled server would. Any thread may call.
class Server {
 public:
  explicit Server(const Settings& settings) : settings_(settings) {}

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] std::string counters() const;

  void round_trip();
  void send(size_t bytes);
  // Returns false if the bytes are over the quota, and so are to be dropped.
  bool receive(size_t bytes, Drive drive);
  void place_new_file(ino_t inode);
  Drive drive_of(ino_t inode);
  void lift_quota() { quota_lifted_ = true; }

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
  std::atomic<bool> quota_lifted_;
  std::atomic<uint64_t> in_flight_, round_trips_, bytes_read_, bytes_written_, files_created_;

  std::mutex mutex_;  // guards all below
  Clock::time_point link_free_;
  std::unordered_map<std::string, Clock::time_point> missing_until_;
  std::unordered_map<pid_t, std::string> last_paid_miss_;
  std::unordered_map<ino_t, Clock::time_point> fresh_until_;
  std::unordered_set<ino_t> on_slow_drives_;
};

}  // namespace slowfs
