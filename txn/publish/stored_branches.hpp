// Finds all branches of a transaction that is stored on its targets, and takes them over.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "txn/api/owner.hpp"
#include "txn/base/error.hpp"
#include "txn/publish/branch.hpp"
#include "txn/publish/manifest_reader.hpp"

namespace canny {

struct StoredBranch {
  std::unique_ptr<OpenTarget> opened;  // This is null for the target that the caller has opened.
  OpenTarget* target = nullptr;
  std::unique_ptr<Manifest> manifest;
  ManifestContents contents;  // The outputs are not included.

  // Returns the manifest's state, but `stalled` if the branch is `open` and has saved output.
  [[nodiscard]] ManifestState state() const;
  // Returns true if the owner has saved the output for a later commit. Such an owner has stopped shipping,
  // even if canny cannot find out whether it is alive. `hint` is one more directory to search.
  [[nodiscard]] bool has_owner_saved_output(const std::optional<Path>& hint) const;
};

struct MissingBranch {
  uint32_t index = 0;
  Path path;
  std::string reason;  // This printable text can follow the path.
  // If this is true, the target is there and has no manifest. The branch has then not begun, has ended, or
  // has been deleted by another program. Otherwise nothing is known about the branch.
  bool is_in_reach = false;
  bool is_move_source = false;
};

class StoredBranches {
 public:
  // `reading` is the manifest in `target`, which must outlive this object. The constructor follows the names
  // of the other targets, and accepts a manifest there only if it has the same id, owner and list of targets.
  // It changes nothing. If `reading` has no manifest, there are no branches. If it is damaged, this throws.
  StoredBranches(OpenTarget& target, ManifestReading reading, FollowTargets follows = FollowTargets::yes);

  // These functions cover only the branches that were found, in the order of their targets.
  [[nodiscard]] size_t size() const { return found_.size(); }
  [[nodiscard]] std::vector<StoredBranch>& found() { return found_; }
  [[nodiscard]] const std::vector<StoredBranch>& found() const { return found_; }
  // A branch has its plan if it is half published or `done` at the time of this call.
  [[nodiscard]] std::vector<Branch> branches() const;
  [[nodiscard]] ManifestState state() const;
  [[nodiscard]] bool is_undo_incomplete() const;

  [[nodiscard]] const std::vector<MissingBranch>& missing() const { return missing_; }
  // Returns the directory that holds a missing branch's saved output, if this node can see one.
  [[nodiscard]] std::optional<Path> saved_output_of(const MissingBranch& branch,
                                                    const std::optional<Path>& hint) const;
  // Returns an error if the outcome could depend on a branch that is missing.
  [[nodiscard]] std::optional<Error> recovery_obstacle() const;
  // Also returns an error if any other branch is missing, unless the commit has been decided.
  [[nodiscard]] std::optional<Error> commit_obstacle() const;

  // Treats the sources of a move as out of reach, so that they keep their files.
  void leave_out_move_sources();

  // Makes this process the owner of all branches that were found, as Manifest::take_over() does. If it cannot
  // take all of them, it releases those that it has taken. The source of a move counts as out of reach if it
  // refuses the change.
  void take_over(Takeover takeover, const std::optional<Path>& saved_in);
  // Calls release_ownership() for each branch that this process still owns.
  void release();

 private:
  void leave_out(size_t found, const std::string& reason);
  [[nodiscard]] Error error_for(const MissingBranch& branch) const;

  Path start_;
  std::vector<StoredBranch> found_;
  std::vector<MissingBranch> missing_;
};

// Removes this process from the manifest's name and keeps the state. Another process can then take over
// without a proof that this one has died. A failure is only logged.
void release_ownership(Manifest& manifest);

}  // namespace canny
