// Judges what a fault, and the recovery after it, have left of a target.
#pragma once

#include "tests/unit/txn/trials.hpp"

namespace canny::test {

// True for an error which says that something other than canny has deleted data or a manifest.
bool reports_loss(const Error& error);

class Verdict {
 public:
  // The playground holds the old tree.
  Verdict(const Playground& playground, const Stakes& stakes, Fault fault);

  // A tree that is neither old nor new is locked, and lacks the file that was closed last.
  void check_before_recovery() const;
  // Recovers, and then ends whatever is kept.
  void check_after_recovery(const Told& told, bool has_scratch) const;
  // The same, after a hidden name has vanished. canny may then be unable to restore the old tree, but it must
  // say so, and must not have destroyed an old version itself.
  void check_after_deletion(Told told) const;

 private:
  // An index into versions_, if the target is one of them.
  [[nodiscard]] std::optional<size_t> version_found() const;
  void require_as_told(const Told& told) const;
  void require_old_versions() const;
  void commit_kept(const std::string& id, const Told& told) const;

  const Playground& playground_;
  const Fault fault_;
  std::vector<Tree> versions_;  // the old tree, the checkpoint's if there is one, and the new tree
};

}  // namespace canny::test
