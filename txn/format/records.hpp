// What a manifest holds. doc/manifest.md gives the bytes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "txn/api/report.hpp"
#include "txn/format/plan.hpp"
#include "txn/format/undo_history.hpp"

namespace canny {

struct ManifestHeader {
  std::string id;
  Timestamp began;
  JobDescription job;
  std::string host;
  std::string scratch;
  std::string rescue;        // where output that cannot ship is to be kept, if not in scratch
  uint32_t made_levels = 0;  // how many of the last directories of the target's path were made for it
  // When the job began, by the target's clock. Checkpoints keep it. Zero if it is not known.
  Timestamp started;
  std::optional<uint32_t> file_owner;  // the user that the target makes of the job's
  uint64_t rescue_inode = 0;           // of the directory that `rescue` lies in, or 0
  bool has_shared_directory = false;   // the output is in a stage, so a stage that is not found has been lost
};

// A directory that existed before, at the place it had then.
struct DirectoryRecord {
  InodeId id = no_inode;
  InodeId parent = no_inode;
  std::string name;
  bool holds_slots = false;  // synced before the first slot appears there, so that a rollback finds them all
};

// An output as it stands on the target. A later record with the same id replaces it.
struct OutputRecord {
  InodeId id = no_inode;
  InodeId parent = no_inode;  // none if it is no output, and then it is withdrawn unless it is still staged
  std::string name;
  OutputKind kind = OutputKind::added;
  uint32_t mode = 0;
  uint64_t size = 0;
  InodeId staged_in = no_inode;  // none if it has no staged copy
  std::string staged_name;       // empty if it is the same as `name`
  InodeId same_as = no_inode;    // for a further name of a file
  bool is_patch = false;         // the staged copy holds only what changed
  bool complete = false;
  Duration shipped_at{};
  Duration transfer_time{};
  bool hedged = false;
};

struct ProgressRecord {
  Timestamp time;
  Statistics statistics;
};

// Each appends one framed record.
void encode(const ManifestHeader& header, std::string& bytes);
void encode(const DirectoryRecord& directory, std::string& bytes);
void encode(const OutputRecord& output, std::string& bytes);
void encode(const ProgressRecord& progress, std::string& bytes);
// What the job changed, as of `ready`.
void encode_changes(const Plan& changes, std::string& bytes);
// What one attempt to commit does about it.
void encode_plan(const Plan& plan, std::string& bytes);
// What that attempt has left behind, now that it is undone.
void encode_undo(const std::vector<TimeChange>& changes, std::string& bytes);
// Says that all bytes before `offset`, where this record lies, were synced before it was written.
void encode_seal(uint64_t offset, std::string& bytes);

// In a manifest that began in version 1, says that the records which follow are in version 2.
void encode_upgrade(std::string& bytes);
// The line that a manifest starts with.
std::string manifest_signature();

// Outputs are by far the most records, and only reports need them.
enum class WithOutputs { no, yes };

struct ManifestContents {
  std::optional<ManifestHeader> header;  // none if its writer died before the first sync
  std::map<InodeId, DirectoryRecord> directories;
  std::map<InodeId, OutputRecord> outputs;
  ProgressRecord progress;
  std::optional<Plan> changes;
  std::optional<Plan> plan;  // of the latest attempt
  UndoHistory undo_history;
  uint64_t length = 0;   // without a torn tail
  unsigned version = 0;  // of the last records; 0 if even the first line is missing
};

// Ignores a torn tail. Damage elsewhere, or a newer version, is an Error with Failure::bad_data.
ManifestContents decode_manifest(std::string_view bytes, WithOutputs with_outputs);

Output output_of(const OutputRecord& record, std::string path);

}  // namespace canny
