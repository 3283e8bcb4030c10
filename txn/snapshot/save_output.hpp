// Saves the output that could not ship to the target, in scratch or in the rescue directory, so that a later
// commit can load it and ship it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "txn/api/owner.hpp"
#include "txn/base/basics.hpp"
#include "txn/format/records.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/scratch/scratch.hpp"
#include "txn/ship/staging_journal.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

// Returns false if the writer is a tool and some unshipped bytes are still in its source files. Such output
// needs no saving, because the tool can be run again. It also returns false for any tool that writes to an
// object store; see ObjectStore::begin().
bool is_worth_saving(const ChangeTree& tree) REQUIRES(tree_mutex);

// Saves the unshipped bytes and a snapshot, syncs them, and returns the directory that holds them. That is
// the rescue directory if the header names one and it works, and otherwise scratch.
//
// The caller must hold the tree's lock. The shipper must be stopped, but its last calls may still be in
// flight.
Path save_output(const ChangeTree& tree, const ManifestHeader& header, Scratch& scratch, const Owner& owner)
    REQUIRES(tree_mutex);

// Fills a tree that has only its root from the saved snapshot. Throws an Error with ErrorKind::bad_data if
// the snapshot is invalid.
void load_saved_output(Scratch& saved, std::string_view transaction, ChangeTree& tree) REQUIRES(tree_mutex);

// Keeps a snapshot up to date while a later commit renames and removes the staged copies that it describes.
// That commit can therefore be killed and run again. The caller must hold the tree's lock.
class SnapshotJournal final : public StagingJournal {
 public:
  SnapshotJournal(const ChangeTree& tree, std::string transaction, Scratch& saved);

  void record(const Inode& inode) override REQUIRES(tree_mutex);
  void record_all() override REQUIRES(tree_mutex);

 private:
  const ChangeTree& tree_;
  const std::string transaction_;
  Scratch& saved_;
  // This is the length of the snapshot's file. It is empty if the file must be rewritten before an append.
  std::optional<uint64_t> length_;
};

}  // namespace canny
