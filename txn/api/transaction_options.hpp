// What a caller chooses when it starts or commits a transaction.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "txn/api/report.hpp"
#include "txn/api/target_options.hpp"

namespace canny {

// Asked about a path relative to the target. Called with the tree locked, so it must not call back.
using PathFilter = std::function<bool(std::string_view path, bool is_directory)>;

enum class WriterKind {
  job,   // may reread, rewrite or delete what it wrote, so files wait a moment and stay in scratch
  tool,  // writes each file once, so files ship at once and small ones stay in memory
};

struct TransactionOptions {
  TargetOptions target;  // made if it is missing, and then removed by a rollback that leaves it empty
  JobDescription job;
  WriterKind writer = WriterKind::job;
  uint32_t umask = S_IWGRP | S_IWOTH;  // for a target that has to be made

  Path scratch;                           // must exist, outside the target; a private directory is made in it
  std::optional<uint64_t> scratch_limit;  // the free space bounds it in any case
  std::optional<Path> rescue;             // where output goes that cannot reach the target

  PathFilter is_direct;  // files that bypass the transaction
  PathFilter is_temp;    // entries that never ship

  // For a job on several nodes; see txn/parts.
  std::string id;                     // if the other nodes know it beforehand
  bool has_shared_directory = false;  // the job writes to a stage, and not to the workspace
  uint64_t first_slot = 0;            // of a part
};

enum class OnConflict { fail, mine, theirs };

}  // namespace canny
