// A wrapper of Storage that measures the calls to the target for the WorkerTuner.
#pragma once

#include <functional>
#include <utility>

#include "txn/exec/worker_tuner.hpp"
#include "txn/storage/forwarding_storage.hpp"

namespace canny {

// Measures each call that is likely to wait for the server, and reports it to the observer if it succeeds.
class MeteredStorage final : public ForwardingStorage {
 public:
  // The observer runs on the thread that made the call. WorkerTuner::observe() describes the arguments.
  using Observer = std::function<void(CallKind kind, double units, Duration latency)>;

  MeteredStorage(Storage& wrapped, Observer observer)
      : ForwardingStorage(wrapped), observer_(std::move(observer)) {}

  int open(int directory, Name name, int flags, uint32_t permissions) override;
  int sync(int fd) override;
  int list(int fd, std::vector<DirectoryItem>& result) override;
  int64_t read(int fd, uint64_t offset, std::span<char> buffer) override;
  int64_t write(int fd, uint64_t offset, std::string_view bytes) override;
  int make_directory(int directory, Name name, uint32_t permissions) override;
  int link(int directory, Name name, int new_directory, Name new_name) override;
  int rename(int directory, Name name, int new_directory, Name new_name) override;
  int unlink(int directory, Name name) override;
  int remove_directory(int directory, Name name) override;
  int set_times(int directory, Name name, std::optional<Timestamp> accessed,
                std::optional<Timestamp> modified) override;

 private:
  template <class Call>
  auto metered(CallKind kind, double units, Call call);

  const Observer observer_;
};

}  // namespace canny
