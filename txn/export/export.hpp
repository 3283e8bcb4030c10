// Copies the output of a transaction that is not committed to another place, as `canny export` does. An
// export only reads the transaction. It writes through the workspace of a second transaction.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/api/target_options.hpp"
#include "txn/base/basics.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

class TransactionOutput;

// Returns the name under which a file is exported if it was still being written or shipped.
std::string incomplete_name(const std::string& name);

// Summarises an exported entry, so that a later export can tell whether somebody has changed it. It covers
// the path, the type, a file's size and mtime, and a symlink's text.
uint64_t export_fingerprint(const std::string& path, const Attributes& attributes,
                            const std::string& link_text);

struct ExportDestination {
  Workspace& workspace;
  // An earlier export wrote these paths, so this one may replace them. It refuses to replace any other entry.
  std::set<std::string> replaceable;
};

struct ExportReport {
  uint64_t entries = 0;
  uint64_t bytes = 0;
  std::vector<std::string> incomplete;  // These paths were copied with `.incomplete` added to their names.
  std::vector<uint64_t> fingerprints;   // Each entry other than a directory has one of these.
};

// Returns the directory in an export that gets the output of one of several targets. It is the target's own
// path, without the first slash.
Path export_directory_of(const Path& target);

// Copies the transaction's staged and saved output into the destination. If `selection` is not empty, only
// these absolute paths and what is below them are copied. Throws a usage Error if one of them has no output.
ExportReport export_outputs(const TransactionOutput& output, const std::vector<Path>& selection,
                            const ExportDestination& destination);

struct SavedBranch {
  TargetOptions target;
  Path saved_in;
  Path directory;  // The output goes to this directory in the export, or to the top if this is empty.
};

}  // namespace canny
