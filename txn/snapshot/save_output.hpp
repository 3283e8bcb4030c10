// Keeps the output that could not reach the target, in scratch or in the rescue directory, for a later
// commit.
#pragma once

#include "txn/api/owner.hpp"
#include "txn/format/records.hpp"
#include "txn/format/state.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/scratch/scratch.hpp"
#include "txn/ship/staging_journal.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

// False if some unshipped bytes are in a source file, and so need no keeping.
bool is_worth_saving(const ChangeTree& tree);

// Returns the directory that holds it all, synced. The rescue directory is used if the header names one that
// works. The tree is locked, and the shipper is stopped, though steps may still be in flight.
Path save_output(const ChangeTree& tree, const ManifestHeader& header, Scratch& scratch, const Owner& owner);

void load_saved_output(Scratch& kept, std::string_view transaction, ChangeTree& tree);

// Keeps a snapshot true while a later commit renames and removes what it describes, so that this commit can
// be killed and run again. The tree is locked.
class SnapshotJournal final : public StagingJournal {
 public:
  SnapshotJournal(const ChangeTree& tree, std::string transaction, Scratch& kept);

  void record(const Inode& inode) override;
  void record_all() override;

 private:
  const ChangeTree& tree_;
  const std::string transaction_;
  Scratch& kept_;
  std::optional<uint64_t> length_;  // of the snapshot's file, unless it has to be written anew
};
}  // namespace canny
