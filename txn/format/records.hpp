// The records of a manifest, and the functions that encode and decode them. doc/manifest.md gives the bytes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/api/job_ending.hpp"
#include "txn/api/report.hpp"
#include "txn/api/target_identity.hpp"
#include "txn/api/timeline.hpp"
#include "txn/base/basics.hpp"
#include "txn/format/plan.hpp"
#include "txn/format/undo_history.hpp"

namespace canny {

// This is the first record of each manifest.
struct ManifestHeader {
  std::string id;
  Timestamp began;  // This is when the transaction began, by its host's clock. A checkpoint keeps it.
  JobDescription job;
  std::string host;
  std::string scratch;
  // Output that cannot ship is saved in this directory. If this is empty, such output stays in scratch.
  std::string rescue;
  // canny created this many directories at the end of the target's path. A rollback removes them.
  uint32_t created_levels = 0;
  // This is when the job began, by the target's clock. A checkpoint keeps the value. Zero means "not known".
  Timestamp started;
  std::optional<uint32_t> file_owner;       // The target maps the job's user to this user id.
  uint64_t rescue_parent_inode_number = 0;  // This is the inode number of the parent of `rescue`, or 0.
  // The output is in a shared directory. If that directory is missing, the output has been lost.
  bool has_shared_directory = false;
  BranchInfo branch;
  int64_t keep_old_seconds = 0;  // This is the value of --keep-old.
  bool has_checksums = false;    // This is the value of --checksums.
};

// This record gives the location that an old directory had before the transaction.
struct DirectoryRecord {
  InodeId id = no_inode;
  InodeId parent = no_inode;
  std::string name;
  // A record with this flag is synced before the first slot is created in the directory, so that a rollback
  // finds all slots.
  bool may_hold_slots = false;
};

// This record describes an output as it is on the target. A later record with the same id replaces it.
struct OutputRecord {
  InodeId id = no_inode;
  // This is no_inode if the inode is not an output. If it has no staged copy either, the record cancels the
  // earlier records with the same id.
  InodeId parent = no_inode;
  std::string name;
  OutputKind kind = OutputKind::added;
  uint32_t mode = 0;
  uint64_t size = 0;
  InodeId staged_in = no_inode;     // This directory holds the staged copy, if there is one.
  std::string staged_name;          // This is empty if the staged copy's name is `name`.
  InodeId hard_link_of = no_inode;  // If the output is a further hard link, this is the id of the file.
  bool is_patch = false;            // The staged copy holds only the bytes that changed.
  bool complete = false;
  Duration shipped_at{};
  Duration transfer_time{};
  bool hedged = false;
  std::string sha256;  // Output describes these two.
  std::string old_path;
  // A patch that leaves the file's name alone gives the old file's inode number, and the extents that still
  // come from that file. With these, a reader can rebuild the file before the manifest has a plan.
  uint64_t old_inode_number = 0;
  std::vector<Extent> old_extents;
};

struct ProgressRecord {
  Timestamp time;
  Statistics statistics;
};

// This record describes the conflict that stopped the latest attempt to commit.
struct ConflictRecord {
  std::string message;  // This is printable text.
  ConflictRemedy remedy = ConflictRemedy::none;
};

// Each of the encode functions appends one framed record to `bytes`.
void encode(const ManifestHeader& header, std::string& bytes);
void encode(const DirectoryRecord& directory, std::string& bytes);
void encode(const OutputRecord& output, std::string& bytes);
void encode(const ProgressRecord& progress, std::string& bytes);
void encode(const ConflictRecord& conflict, std::string& bytes);
// This record adds samples to the timeline.
void encode(const std::vector<TimelineSample>& samples, std::string& bytes);
// This record says, in printable text, why the writer ended as it did, such as "time limit reached".
void encode_reason(const std::string& reason, std::string& bytes);
void encode(JobEnding ending, std::string& bytes);
// This record holds the job's changes at the time when the transaction became `ready`.
void encode_changes(const Plan& changes, std::string& bytes);
// This record holds the checked plan of one attempt to commit.
void encode_plan(const Plan& plan, std::string& bytes);
// This record says how that attempt and its undo have changed the times of old files.
void encode_undo(const std::vector<TimeChange>& changes, std::string& bytes);
// This record holds CommitReport::checksums for that attempt.
void encode_checksums(const std::map<std::string, std::string>& checksums, std::string& bytes);
// This record says that all outputs are about to be recorded again, up to an output log record without a
// name.
void encode_output_restart(std::string& bytes);
// With a name, this record cancels all earlier output records, because the outputs are now in that output
// log. Without one, it cancels the output log and the output records from before the last restart.
void encode_output_log(const std::string& name, std::string& bytes);
// This record is stored at `offset`. It says that all earlier bytes had been synced when it was written.
void encode_sync_marker(uint64_t offset, std::string& bytes);

// In a manifest that began in version 1, this record says that the following records are in version 2.
void encode_upgrade(std::string& bytes);
// Returns the line that a manifest starts with.
std::string manifest_signature();

// Most records of a manifest are output records, and a reader that does not need them can skip them.
enum class WithOutputs { no, yes };

struct ManifestContents {
  std::optional<ManifestHeader> header;  // This is empty if the writer died before its first sync.
  std::map<InodeId, DirectoryRecord> directories;
  std::map<InodeId, OutputRecord> outputs;
  std::string output_log;  // This is the name of the output log, if one is in use.
  ProgressRecord progress;
  Timeline timeline;
  std::string reason;
  JobEnding job_ending = JobEnding::other;
  std::optional<ConflictRecord> conflict;
  std::optional<Plan> changes;
  std::optional<Plan> plan;  // This belongs to the latest attempt to commit.
  std::optional<std::map<std::string, std::string>> checksums;  // So do these.
  UndoHistory undo_history;
  uint64_t length = 0;   // This many bytes are valid. An incomplete last write is not included.
  unsigned version = 0;  // This is the version of the last records, or 0 if even the first line is missing.
};

// Decodes a whole manifest, and ignores an incomplete last write. Throws an Error with ErrorKind::bad_data if
// synced bytes are damaged, or if the manifest has a later version.
ManifestContents decode_manifest(std::string_view bytes, WithOutputs with_outputs);

// Converts a record to the form that reports use.
Output output_of(const OutputRecord& record, std::string path);

}  // namespace canny
