// Reads the entries of source directories for `canny cp`: all that the copy needs, except the bytes of files.
// On a network file system each call is a round trip, so the scanner makes its calls in parallel.
#pragma once

#include <string>
#include <vector>

#include "stagers/copy/source.hpp"
#include "txn/exec/worker_pool.hpp"

namespace canny {

struct ScannedEntry {
  std::string name;
  Attributes attributes;
  std::string link_text;
  XattrChanges xattrs;
};

// Reads one entry. It bypasses the client's cache, because a cached size may be a minute old. `path` is used
// only in error messages.
ScannedEntry scan_entry(const Descriptor& directory, const std::string& name, const std::string& path);

class SourceScanner : Immovable {
 public:
  // If a source contains the scratch directory, the scanner leaves out canny's own files in it.
  explicit SourceScanner(Path scratch);

  // Returns the entries of each directory, sorted by name.
  std::vector<std::vector<ScannedEntry>> scan(const std::vector<const SourceEntry*>& directories);

  void ignore_names_of(std::string transaction) { own_transaction_ = std::move(transaction); }

 private:
  std::vector<ScannedEntry> scan_directory(const SourceEntry& directory);

  const Path scratch_;
  std::string own_transaction_;
  WorkerPool pool_;
};

}  // namespace canny
