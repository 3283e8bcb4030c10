// The states of a transaction, which are stored in the manifest's file name. state.cpp has the table of the
// allowed changes, and doc/commit-protocol.md explains the protocol.
#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace canny {

// Each comment says what the target looks like in that state. "Unchanged" has one exception: an undo that
// could not restore all old versions also ends in `ready`. Manifest::is_undo_incomplete() reports that.
enum class ManifestState {
  // The job is running. The target's visible entries are unchanged, and output is being staged in slots.
  open,
  // The visible entries are unchanged. Some output has not shipped. If that output has been saved in scratch
  // or in the rescue directory, the transaction can still be committed.
  stalled,
  // The visible entries are unchanged. All output is staged and synced, and the manifest lists the changes.
  ready,
  // Some old files may be patched, and some old entries may be in slots. No new entry has its name yet.
  detaching,
  // All old entries that are moved, removed or replaced have reached their slots. Some new entries may have
  // their names.
  attaching,
  // All new entries have their names. Old versions may remain in slots, and canny is deleting them.
  done,
  // The target looks as in `attaching`, but new entries are returning to their slots.
  unattaching,
  // The target looks as in `detaching`, but old entries are getting their names, bytes and attributes back.
  undetaching,
  // The transaction is rolled back. Staged output may remain in slots, and canny is deleting it.
  dropped,
};

std::string_view name_of(ManifestState state);
std::optional<ManifestState> parse_state(std::string_view name);

// Throws an Error unless the table allows the change. Staying in a state is always allowed, for example when
// only the owner changes.
void require_allowed_change(std::string_view transaction, ManifestState from, ManifestState to);

// Returns true for the states in which the target may be partly old and partly new.
bool is_half_published(ManifestState state);

// Returns the state of a whole transaction, given the states of its branches. There must be at least one.
ManifestState combined_state(std::span<const ManifestState> branches);

}  // namespace canny
