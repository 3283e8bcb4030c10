// The evidence that a rollback keeps of a job: the list of what it discards, and the ends of a few text
// files.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "txn/written_files.hpp"

namespace canny {

struct Evidence {
  std::vector<Output> discarded;            // This has at most 10,000 paths.
  std::map<std::string, std::string> ends;  // The key is the file's path.

  [[nodiscard]] bool empty() const { return discarded.empty() && ends.empty(); }
};

// Chooses the evidence from any number of outputs, in bounded memory. It prefers the files that look like
// logs, and then those that were written last.
class EvidenceCollector {
 public:
  // The result refers to this object.
  [[nodiscard]] WrittenVisitor visitor();
  // Reads the chosen files. One that cannot be read, or is not text, is left out.
  [[nodiscard]] Evidence finish();

 private:
  void take_ends(std::vector<WrittenFile>& candidates, size_t count);

  Evidence evidence_;
  std::vector<WrittenFile> logs_;
  std::vector<WrittenFile> others_;
};

}  // namespace canny
