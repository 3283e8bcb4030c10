// What the transaction manager tells its callers. Paths are raw bytes, relative to the target.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"

namespace canny {

// The job as its caller describes it. It is stored on the target, so it must hold no secrets.
struct JobDescription {
  std::string kind;  // "run", "extract", "cp" or "rm"
  std::vector<std::string> command;
  std::string directory;
  // Anything else worth finding later, such as a scheduler's job id. It means nothing to txn/.
  std::map<std::string, std::string> labels;
};

struct Statistics {
  uint64_t entries = 0;  // names added or changed
  uint64_t removed = 0;  // names removed
  uint64_t bytes = 0;    // shipped and to be shipped
  uint64_t backlog_entries = 0;
  uint64_t backlog_bytes = 0;
  Duration drain_estimate{};  // zero if there is no backlog, or no measure of speed yet

  uint64_t scratch_bytes = 0;
  uint64_t peak_scratch_bytes = 0;
  uint64_t reclaimed_bytes = 0;
  Duration scratch_wait_time{};  // how long writers waited for room in scratch

  uint64_t workers = 0;
  uint64_t hedges = 0;  // slow transfers that were started again elsewhere
  uint64_t hedges_won = 0;
  uint64_t hedged_bytes = 0;

  std::string shipping_error;  // why shipping is failing at present, ready to print; or empty

  bool operator==(const Statistics&) const = default;
};

enum class OutputKind : uint8_t { added, changed, removed, moved };

struct Output {
  std::string path;
  OutputKind kind = OutputKind::added;
  uint32_t type = 0;  // S_IFREG and so on
  uint64_t size = 0;
  bool complete = false;  // closed, and synced on the target
  Duration shipped_at{};  // since the transaction began
  Duration transfer_time{};
  bool hedged = false;
};

using OutputVisitor = std::function<void(const Output&)>;

// Something that could not be done to one path.
struct Problem {
  std::string path;
  std::string reason;  // ready to print
};

// The reasons of a Problem that something other than canny has caused by deleting hidden names.
inline const std::string lost_new_version = "has lost its staged copy";
inline const std::string lost_old_version = "has lost its old version";
inline const std::string lost_replacement =
    "has lost its staged copy, and a commit would delete its old version";

struct CommitReport {
  std::vector<Problem> leftovers;  // were to be removed, and remain
  std::vector<Problem> copied;     // hard links that the target refused, made as copies
  std::vector<Problem> skipped;    // conflicts in which the transaction gave way
};

// The target changed under the transaction. Nothing was published, and the transaction is held.
class Conflict : public Error {
 public:
  explicit Conflict(std::vector<Problem> problems);
  [[nodiscard]] const std::vector<Problem>& problems() const { return problems_; }

 private:
  std::vector<Problem> problems_;
};

// Something other than canny has deleted or damaged bytes of which canny has no other copy. Trying again
// cannot help.
class DataLoss : public Error {
 public:
  explicit DataLoss(std::vector<Problem> problems, std::string hint = {});
  [[nodiscard]] const std::vector<Problem>& problems() const { return problems_; }

 private:
  std::vector<Problem> problems_;
};

// A commit has been undone but for these paths, whose old versions something has deleted.
class UndoIncomplete : public DataLoss {
 public:
  explicit UndoIncomplete(std::vector<Problem> problems)
      : DataLoss(
            std::move(problems),
            "all other paths are as before the commit; where the new version had been published, it stays") {}
};

// The target itself is gone, with all that had shipped.
class TargetDeleted : public IoError {
 public:
  explicit TargetDeleted(const Path& path)
      : IoError(ENOENT, "write to", path.native(),
                "something has deleted that directory, with all that had shipped") {}
};

// The target's path no longer leads to the directory that holds the transaction. Nothing was published.
class TargetMoved : public Error {
 public:
  TargetMoved(const Path& path, Path new_path);
  // Empty if it is not known.
  [[nodiscard]] const Path& new_path() const { return new_path_; }

 private:
  Path new_path_;
};

}  // namespace canny
