// Prepares the local directory so that it stands for the target, and later finds what the job has changed
// about the directory itself. This is the only part of the stager that knows what the target had.
#pragma once

#include <set>
#include <string>

#include "stagers/directory/location.hpp"
#include "txn/tree/workspace.hpp"

namespace canny::directory {

class Seed {
 public:
  // Gives the local directory the target's mode, group and ACLs, so that new entries inherit what they would
  // on the target. Throws a usage Error if it cannot, or if the target has an entry that is no log. It also
  // fetches all that the workspace needs from the target to take new entries, so that no survey waits for a
  // target that hangs.
  //
  // `logs` are the names of the files in the target that the job's streams lead to.
  Seed(Workspace& workspace, int local_directory, const std::set<std::string, std::less<>>& logs);

  // Returns the attributes of the local directory before the job starts.
  [[nodiscard]] const Attributes& attributes() const { return attributes_; }

  // Returns true if the target has a log of this name, which the job does not see. A survey skips that name.
  [[nodiscard]] bool is_log(const std::string& name) const { return logs_.contains(name); }
  // If the job has written a file under the name of a log, appends it to the log. This writes to the target.
  // It warns of each log for which that fails, and then returns false.
  [[nodiscard]] bool append_to_logs(const Directory& local_directory) const;

  // Gives the target what the job has changed about the local directory itself. `now` are its attributes.
  void feed_changes(const Attributes& now) const;

 private:
  void append_to_log(const Directory& local_directory, const std::string& name) const;

  Workspace& workspace_;
  const MetadataHandle local_;
  std::set<std::string, std::less<>> logs_;
  Attributes attributes_;
  Xattrs xattrs_;
};

}  // namespace canny::directory
