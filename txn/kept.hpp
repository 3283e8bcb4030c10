// Lists, reads and deletes the old versions that commits with --keep-old have kept in a target.
//
// Each interval of a transaction keeps a directory of its own in each target. They belong together: they
// expire when the last of them does, and not before the transaction has ended.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "txn/api/target_options.hpp"
#include "txn/format/kept_files.hpp"
#include "txn/format/records.hpp"
#include "txn/stored.hpp"

namespace canny {

// Describes what one transaction has kept in one target.
struct KeptVersions {
  std::string id;
  std::vector<KeptName> names;
  int64_t expiry = 0;
  bool has_ended = true;  // The transaction is no longer running, held or dead.
  uint32_t uid = 0;
  bool is_mine = false;

  [[nodiscard]] bool has_expired() const { return has_ended && expiry <= Timestamp::now().seconds; }
  // Returns false if there are only single old versions, which a transaction in a directory above has left.
  [[nodiscard]] bool has_directory() const { return names.at(0).entry == 0; }
};

// Sorts the kept names of a listing by transaction, and finds their owners. Anybody who can write to the
// target can make such a name, so if some of a transaction's names are the caller's, all others are ignored.
std::vector<KeptVersions> kept_versions_in(const TargetOptions& options, const TargetContents& contents);

// Returns the size of the caller's own old versions. The first call adds it up, and stores the sum beside
// them.
uint64_t size_of(const TargetOptions& options, const KeptVersions& kept);

// Deletes the caller's own old versions whose time is up, and returns the ids of their transactions. It does
// nothing while a commit is in progress. A failure is only logged.
std::vector<std::string> delete_expired(const TargetOptions& options, TargetContents contents);

// Deletes the caller's own old versions at once. This needs no free space. If it fails or is killed after its
// first change, they count as expired. Throws Conflict, and deletes nothing, if they contain an unfinished
// transaction's output.
void discard_kept(const TargetOptions& options, const KeptVersions& kept);

// Holds what is needed to undo one interval in one target.
struct KeptInterval {
  KeptName name;
  ManifestHeader header;
  Plan plan;
  std::optional<Published> published;  // This is missing if the target was too full for it.
  bool has_same_names_in_target = false;
  bool can_trust_change_times = false;
};

// Returns the intervals, the latest first. Throws if one is damaged.
std::vector<KeptInterval> read_kept_intervals(const TargetOptions& options, const KeptVersions& kept);

// Returns true if the transaction has several targets, and this directory is only a copy of one that still
// has the same old versions. The copy must not decide about the other targets.
bool is_copy_of_target(const TargetOptions& options, const KeptInterval& interval);

// Call this before the commit of an undo. It notes in all that the caller keeps in the target that ctimes no
// longer prove a change.
void note_undo_begins(const TargetOptions& options);

// Call this after that commit. It removes the target if the undone transaction had created it, and it is
// empty again.
void remove_target_if_created(const TargetOptions& options, const ManifestHeader& undone);

}  // namespace canny
