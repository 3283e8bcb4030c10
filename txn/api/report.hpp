// The plain data types that describe a transaction, its outputs and the result of its commit. Each path in
// them is relative to the target, and consists of raw bytes that have not been escaped.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// Describes the command that a transaction belongs to. It is stored on the target, so it must hold no
// secrets.
struct JobDescription {
  std::string kind;  // The kind is "run", "extract", "cp" or "rm".
  std::vector<std::string> command;
  std::string directory;
  // The labels hold anything else that the caller wants to find later, such as a scheduler's job id. The code
  // in txn/ only stores them.
  std::map<std::string, std::string> labels;
};

// Holds the counters of a transaction at one moment.
struct Statistics {
  uint64_t entries = 0;  // This counts the names that are added or changed.
  uint64_t removed = 0;  // This counts the names that are removed.
  uint64_t bytes = 0;    // This counts both the bytes that have shipped and those that have not.

  // The backlog is the output that has not shipped yet.
  uint64_t backlog_entries = 0;
  uint64_t backlog_bytes = 0;
  // This is the estimated time to ship the backlog. It is zero if there is no backlog.
  Duration drain_estimate{};

  uint64_t scratch_bytes = 0;
  uint64_t peak_scratch_bytes = 0;
  uint64_t reclaimed_bytes = 0;
  Duration scratch_wait_time{};  // This is how long writers waited for free space in scratch.

  uint64_t workers = 0;
  uint64_t hedges = 0;  // This counts the slow transfers for which canny started a hedge copy.
  uint64_t hedges_won = 0;
  uint64_t hedged_bytes = 0;

  // This printable text says why shipping is failing at present. It is empty if shipping works.
  std::string shipping_error;

  // Adds the counters of one target to those of a whole transaction.
  void add_branch(const Statistics& branch);
  bool operator==(const Statistics&) const = default;
};

enum class OutputKind : uint8_t { added, changed, removed, moved };

// Describes one path that the transaction changes.
struct Output {
  std::string path;
  OutputKind kind = OutputKind::added;
  uint32_t type = 0;  // The type is S_IFREG, S_IFDIR or another S_IF constant.
  uint64_t size = 0;
  bool complete = false;  // A complete output is closed, and synced on the target.
  Duration shipped_at{};  // This time counts from the beginning of the transaction.
  Duration transfer_time{};
  bool hedged = false;
  // Only a transaction with checksums fills in these two.
  std::string sha256;    // This is in hexadecimal, and is empty if it is not known.
  std::string old_path;  // An entry that is moved or removed had this path before the commit.

  [[nodiscard]] bool needs_checksum() const { return type == S_IFREG && kind != OutputKind::removed; }
};

using OutputVisitor = std::function<void(const Output&)>;

// Describes something that canny could not do to one path.
struct Problem {
  std::string path;
  std::string reason;  // The reason is printable text.
};

// These are the reasons of a Problem when another program has deleted hidden names of the transaction.
inline const std::string lost_new_version = "has lost its staged copy";
inline const std::string lost_old_version = "has lost its old version";
inline const std::string lost_replacement =
    "has lost its staged copy, and a commit would delete its old version";

// This is the reason of a conflict over a name that the job has given to a new entry.
inline const std::string made_by_another = "was made by somebody else";

// Says which values of OnConflict let a commit proceed after a conflict. The values are stored in manifests.
enum class ConflictRemedy : uint8_t { none, theirs, any, theirs_or_both };

// Returns the remedy that resolves two conflicts together.
ConflictRemedy common_remedy(ConflictRemedy one, ConflictRemedy other);

// Describes where OnConflict::both has published the transaction's version of a path.
struct ConflictCopy {
  std::string path;
  bool is_excerpt = false;  // The job changed a file in place, and the copy has only the bytes that it wrote.
};

// The steps of a commit that can take long enough for a user to wonder.
enum class CommitPhase { shipping, locking, checking, publishing, undoing, cleaning };

// Lists the problems that did not stop a commit.
struct CommitReport {
  std::vector<Problem> leftovers;  // The commit should have deleted these entries, but could not.
  std::vector<Problem> copied;     // The target refused these hard links, so the commit made copies.
  std::vector<Problem> skipped;    // These paths had a conflict, and the commit left them unchanged.
  // These outputs were not published because of those conflicts. A path that ends in a slash also stands for
  // all that is below it.
  std::set<std::string, std::less<>> unpublished;
  // The key is the path that had the conflict.
  std::map<std::string, ConflictCopy, std::less<>> conflict_copies;

  // The old versions are kept until this time, in seconds since 1970. It is 0 if they were deleted.
  int64_t kept_until = 0;

  // The commit has read these files for their checksums. The key is the path as it was published. A value
  // replaces that of the Output, and is empty if the file could not be read.
  std::map<std::string, std::string> checksums;

  // Returns the output with the path and the checksum with which it was published, or nothing if it was not
  // published.
  [[nodiscard]] std::optional<Output> as_published(Output output) const;
};

}  // namespace canny
