// Keeps the output that could not reach the target, in scratch or in the rescue directory, for a later
// commit.
#pragma once

#include "txn/manifest/owner.hpp"
#include "txn/manifest/records.hpp"
#include "txn/manifest/state.hpp"
#include "txn/scratch/scratch.hpp"
#include "txn/ship/step_log.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

// False if some unshipped bytes are in a source file, and so need no keeping.
bool is_worth_keeping(const ChangeTree& tree);

// Returns the directory that holds it all, synced. The rescue directory is used if the header names one that
// works. The tree is locked, and the shipper is stopped, though steps may still be in flight.
Path keep_output(const ChangeTree& tree, const Header& header, Scratch& scratch, const Owner& owner);

// The directory that holds a transaction's kept output, if this node can see it.
std::optional<Path> find_kept(const Header& header, const std::optional<Path>& hint);
// An owner who could not reach the target to say `stalled` may still have kept the rest.
bool is_stalled(State state, const std::optional<Header>& header);

// True if this owner kept the output there. It has then stopped shipping, whether or not it is known to be
// dead.
bool has_given_up(const Owner& owner, const Path& kept_in, std::string_view transaction);

// False if the header names a rescue directory, and this node does not have that same directory.
bool can_see_rescue(const Header& header);
// For Header::rescue_inode.
uint64_t inode_of_rescue(const Path& rescue);

// Whether the directory holds a complete snapshot of the transaction.
bool holds_snapshot(const Path& directory, std::string_view transaction);

void load_kept(Scratch& kept, std::string_view transaction, ChangeTree& tree);

// Keeps a snapshot true while a later commit renames and removes what it describes, so that this commit can
// be killed and run again. The tree is locked.
class SnapshotJournal final : public StepLog {
 public:
  SnapshotJournal(const ChangeTree& tree, std::string transaction, Scratch& kept);

  void record(const Node& node) override;
  void record_all() override;

 private:
  const ChangeTree& tree_;
  const std::string transaction_;
  Scratch& kept_;
  std::optional<uint64_t> length_;  // of the snapshot's file, unless it has to be written anew
};
// Deletes it, once the target has all.
void discard_kept(const Path& path, std::string_view transaction);

// Frees the scratch of a transaction whose process died on this host, unless output is kept there.
void discard_dead_scratch(const Path& path, std::string_view transaction);

}  // namespace canny
