// The options that a caller chooses when it starts or commits a transaction.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/api/target_identity.hpp"
#include "txn/api/target_options.hpp"
#include "txn/base/basics.hpp"

namespace canny {

// Selects entries by their path, which is relative to the target. canny calls the filter while it holds the
// tree's lock, so the filter must not call the transaction.
using PathFilter = std::function<bool(std::string_view path, bool is_directory)>;

// Says what kind of program writes the output.
enum class WriterKind {
  // A job may read, rewrite or delete what it has written. So its files ship after a short delay, and stay in
  // scratch afterwards.
  job,
  // A tool, such as `canny cp`, writes each file once. So its files ship at once, and small files wait in
  // memory instead of in scratch.
  tool,
};

struct TransactionOptions {
  // If the target does not exist, canny creates it. A rollback then removes it again, if it is empty.
  TargetOptions target;
  JobDescription job;
  WriterKind writer = WriterKind::job;
  // This umask applies if canny has to create the target.
  uint32_t umask = S_IWGRP | S_IWOTH;

  // canny creates a private directory in this directory, which must exist and lie outside the target.
  Path scratch;
  // This limits the bytes in scratch. The free space of the disk is a limit in any case.
  std::optional<uint64_t> scratch_limit;
  // Output that cannot reach the target is saved in this directory.
  std::optional<Path> rescue;
  // If this is true, the job writes to the local directory in scratch, and a stager feeds the workspace.
  bool has_local_directory = false;

  // Each commit keeps what it replaces, patches or removes for this long, so that it can be undone.
  std::chrono::seconds keep_old{};
  // If this transaction is an undo, this is the id of the one that it undoes. The workspace then shows the
  // kept old versions, and takes no attributes from the client's cache.
  std::string undoes;
  // The transaction records the SHA-256 of each regular file among its outputs.
  bool checksums = false;

  // No entry can be created once this many are new or changed. The limit keeps a runaway job from using up
  // the node's memory, and keeps a plan well within its 32-bit indices.
  uint64_t max_entries = 20'000'000;

  PathFilter is_direct;  // The selected files bypass the transaction, and are written straight to the target.
  PathFilter is_temp;    // The selected entries never ship.
  // The job's inputs are mounted at these paths, which are relative to the target. None lies in another, and
  // a path need not exist. Directory capture copies nothing in from there, and never sees a change there.
  // job/inputs makes the mount points after the seeding, and removes them before the last survey.
  std::vector<std::string> inputs;

  // MultiTargetTransaction sets these two, and the id, for each of its branches. It has already created this
  // many directories at the end of the target's path.
  BranchInfo branch;
  uint32_t created_levels = 0;

  // The remaining options are for a job on several nodes. See doc/multinode-protocol.md.

  // Set the transaction's id here if the other nodes must know it in advance.
  std::string id;
  // If this is true, the job writes to the shared directory instead of to the workspace.
  bool has_shared_directory = false;
  // The slot numbers of a part begin at this number, so that different parts never use the same slot.
  uint64_t first_slot = 0;
};

// Says what a commit does with a path that somebody else has also changed: it throws Conflict (`fail`),
// publishes the transaction's version (`mine`), keeps the other version (`theirs`), or keeps the other
// version and publishes the transaction's under another name (`both`). The values are stored in manifests.
enum class OnConflict { fail, mine, theirs, both };

}  // namespace canny
