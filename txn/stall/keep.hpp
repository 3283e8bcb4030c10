// Keeps the output that could not reach the target, in scratch or in the rescue directory, for a later
// commit.
#pragma once

#include "txn/manifest/records.hpp"
#include "txn/manifest/state.hpp"
#include "txn/scratch/scratch.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

// False if some unshipped bytes are in a source file, and so need no keeping.
bool is_worth_keeping(const ChangeTree& tree);

// Returns the directory that holds it all, synced. The rescue directory is used if the header names one that
// works. The tree is locked, and no step of the shipper is in flight.
Path keep_output(const ChangeTree& tree, const Header& header, Scratch& scratch);

// The directory that holds a transaction's kept output, if this node can see it.
std::optional<Path> find_kept(const Header& header, const std::optional<Path>& hint);
// An owner who could not reach the target to say `stalled` may still have kept the rest.
bool is_stalled(State state, const std::optional<Header>& header);

void load_kept(Scratch& kept, std::string_view transaction, ChangeTree& tree);
// Makes the directory useless, for when the target is about to differ from what it says.
void invalidate_kept(const Scratch& kept, std::string_view transaction, const ChangeTree& tree);
// Deletes it, once the target has all.
void discard_kept(const Path& path, std::string_view transaction);

// Frees the scratch of a transaction whose process died on this host, unless output is kept there.
void discard_dead_scratch(const Path& path, std::string_view transaction);

}  // namespace canny
