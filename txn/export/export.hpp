// Copies the output of a transaction that is not committed to another place, as `canny export` does. An
// export only reads the transaction. It writes through the workspace of a second transaction.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/api/target_options.hpp"
#include "txn/base/basics.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

struct ExportReport {
  uint64_t entries = 0;
  uint64_t bytes = 0;
  std::vector<std::string> incomplete;  // These paths were copied with `.incomplete` added to their names.
};

// Copies the transaction's staged and saved output into `directory`. `saved_in` is one more place to search
// for saved output. Throws an Error with ErrorKind::busy if the transaction has begun to publish.
ExportReport export_outputs(const TargetOptions& options, std::string_view id,
                            const std::optional<Path>& saved_in, Workspace& destination, InodeId directory);

// Does the same for a stalled transaction whose manifest no longer exists. A file is incomplete if some of
// its bytes were only in a staged copy that no longer exists either.
ExportReport export_saved_output(const TargetOptions& options, std::string_view id, const Path& saved_in,
                                 Workspace& destination, InodeId directory);

}  // namespace canny
