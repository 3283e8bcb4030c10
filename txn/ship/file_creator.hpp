// Creates the empty files that become staged copies.
//
// After an exclusive create, the NFS client sends a second request for the file's attributes, and holds the
// directory's lock for both. That halves the speed at which a directory fills. So on NFS this class creates
// without O_EXCL, and verifies before any write that the file is a new one.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "txn/base/basics.hpp"
#include "txn/base/mutex.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// Any thread may call create().
class FileCreator : Immovable {
 public:
  // `root` is the target, which holds the manifest of the transaction.
  FileCreator(const Directory& root, std::string transaction)
      : root_(root), transaction_(std::move(transaction)) {}

  // Returns a new file that is open for writing. The name must be one that only this transaction uses. If an
  // entry has that name, the function either removes the entry or throws. It never returns that entry.
  [[nodiscard]] File create(const Directory& parent, const std::string& name, uint32_t permissions);

 private:
  [[nodiscard]] bool needs_exclusive_create(const Directory& parent, const std::string& name);

  const Directory& root_;
  const std::string transaction_;
  Mutex probe_mutex_;
  bool has_probed_case_ GUARDED_BY(probe_mutex_) = false;
  std::atomic<unsigned> doubts_in_a_row_ = 0;  // This counts the files that did not seem to be new.
  std::atomic<bool> is_always_exclusive_ = false;
};

}  // namespace canny
