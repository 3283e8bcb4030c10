#pragma once

namespace canny {

// Where a transaction stands. Ask after an exception, to tell the user what is kept and where.
enum class TransactionStatus {
  open,            // still being written
  stalled,         // some output exists only in saved_in(); commit_held() goes on from there.
                   // If that is empty, the rest is lost, and what has shipped can only be exported.
  held,            // whole on the target, and hidden
  half_published,  // the target failed during the commit and the undo; recover() ends it
  committed,       // new and synced, though hidden leftovers may await recover()
  rolled_back,
  taken_over,  // its manifest is another process's now, or gone, so this process cannot say what became of it
};

}  // namespace canny
