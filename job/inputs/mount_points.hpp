// Makes the entries over which the inputs of one target are bound, where the job would not see them
// otherwise. Neither they nor the directories that are made for them get committed, unless the job puts
// something else in such a directory.
#pragma once

#include <string>
#include <vector>

#include "job/api/input.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

// For a view, adds a placeholder for each missing place in the target. Call this before the view is served.
void add_mount_points(Workspace& workspace, const std::vector<Input>& inputs, const Path& target,
                      uint32_t umask);

// For the local or the shared directory, the mount points are real entries. Making and removing them changes
// neither the mode nor the times of the directories that they are in.
class DirectoryMountPoints : Immovable {
 public:
  // `directory` stands for the target, and must be seeded already.
  DirectoryMountPoints(int directory, const std::vector<Input>& inputs, const Path& target, uint32_t umask);
  // Calls remove(), so that output which is held after an error has no mount points either.
  ~DirectoryMountPoints();

  // Removes what the constructor has made, except for directories that are not empty. Call this when no node
  // has the binds any more, and before the last survey. Throws IoError.
  void remove();

 private:
  struct MadeEntry {
    Descriptor parent;  // This follows the directory if the job renames it.
    std::string name;
    bool is_directory = false;
  };

  void make_if_missing(const Descriptor& parent, const std::string& name, uint32_t mode);

  std::vector<MadeEntry> made_;  // Each directory comes before its entries.
};

}  // namespace canny
