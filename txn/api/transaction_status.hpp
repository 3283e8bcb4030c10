// The status of a transaction as its caller sees it. After an exception, the status says what to tell the
// user about where the output is. doc/commit-protocol.md describes the more detailed states of the manifest.
#pragma once

namespace canny {

enum class TransactionStatus {
  // The output is still being written.
  open,
  // Some output exists only in the directory saved_in(), and commit_held() can continue from there. If
  // saved_in() is empty, that output is lost, and the output that has shipped can only be exported.
  stalled,
  // All output is on the target, under hidden names.
  held,
  // The target failed during the commit, and again during the undo. recover() ends this status.
  half_published,
  // The output is published and synced. Some hidden names may remain until recover() deletes them.
  committed,
  // The output is discarded.
  rolled_back,
  // The manifest belongs to another process or no longer exists, so this process does not know the outcome.
  taken_over,
};

}  // namespace canny
