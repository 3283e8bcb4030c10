// Gives the workspace the entries that the job has made in a seeded shared directory. They are on the target
// already, so the workspace adopts them where they are, and the commit renames them.
//
// A new directory is adopted with all that it contains, unless the job has moved a copy into it.
// The workspace then makes that directory again.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "stagers/directory/mirror.hpp"
#include "txn/shared/directory_survey.hpp"

namespace canny::directory {

class AdoptionFeed {
 public:
  // The mirror must have examined the survey.
  // `directory_name` is the shared directory's name in the target.
  AdoptionFeed(Workspace& workspace, Mirror& mirror, DirectorySurvey& survey, const ForEach& for_each,
               const std::string& directory_name);

  // Returns true if the entry is new, and so is all that is below it.
  [[nodiscard]] bool takes(size_t index) const { return is_new_[index]; }
  // Call this for each such entry, in the survey's order. `directory` is null if that was adopted too.
  void adopt(size_t index, MirrorEntry* directory);
  // Tells the workspace which file counts as closed last. Call this when it has all changes.
  void note_last_close();

 private:
  InodeId holder_for(size_t index);

  Workspace& workspace_;
  Mirror& mirror_;
  const std::deque<SurveyedEntry>& entries_;
  const std::vector<bool> is_new_;
  std::vector<InodeId> ids_;  // An entry has the id of its adopted inode, or of its holder.
  std::map<size_t, std::string> link_texts_;
};

}  // namespace canny::directory
