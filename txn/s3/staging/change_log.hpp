// The hidden objects that record the changes of a StagedTree. Each is a *segment* of the log.
//
// A *full* segment describes the whole tree, and makes all earlier segments obsolete. Each owner begins with
// a full segment in a generation of its own, so readers ignore what an earlier owner still writes.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "txn/exec/worker_pool.hpp"
#include "txn/s3/client/bucket.hpp"
#include "txn/s3/staging/staged_tree.hpp"

namespace canny::s3 {

// Appends one framed record to `bytes`.
void encode(const Change& change, std::string& bytes);

struct LogSegment {
  std::string key;
  std::string bytes;
  bool is_full = false;
};

// The class does no locking of its own.
class ChangeLog {
 public:
  // `directory` is the key of the transaction's directory, with a slash at its end.
  ChangeLog(Bucket& bucket, const std::string& directory) : bucket_(bucket), prefix_(directory + "log-") {}

  // Returns an empty tree if there is no segment. Throws an Error with ErrorKind::bad_data if one is missing
  // or damaged.
  [[nodiscard]] StagedTree read(WorkerPool& pool);

  // Asks the server whether the log has a full segment. Any thread may call this and the next function.
  [[nodiscard]] bool exists() const;
  // Makes the next segment a full one.
  void restart() { must_restart_ = true; }
  [[nodiscard]] static bool is_full_segment(std::string_view key);

  // Returns the next segment. `changes` has the records since the last one, and `tree` is their result.
  [[nodiscard]] LogSegment next_segment(uint64_t generation, const std::string& changes,
                                        const StagedTree& tree);
  // After a failure, the caller must send the same segment again before it asks for another.
  void send(const LogSegment& segment);

 private:
  [[nodiscard]] std::optional<std::vector<std::string>> list_current_segments();

  Bucket& bucket_;
  const std::string prefix_;
  uint64_t generation_ = 0;  // This is 0 until this process has made a segment.
  uint64_t next_number_ = 0;
  std::atomic<bool> must_restart_ = false;
  // These estimate what it costs to read the last full segment, and the whole log.
  uint64_t full_cost_ = 0;
  uint64_t cost_ = 0;
  std::vector<std::string> keys_;  // These segments become obsolete with the next full one.
};

}  // namespace canny::s3
