// What `canny cat`, `diff` and `export` share: they open a transaction's output, and interpret a PATH in it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/arguments/command.hpp"
#include "cli/lookup/lookup.hpp"
#include "txn/export/preview.hpp"

namespace canny {

class Inspection : Immovable {
 public:
  // The transaction must still be on its target, or be kept without a manifest.
  Inspection(const Invocation& invocation, const FoundTransaction& found);

  [[nodiscard]] const TransactionOutput& output() const { return *output_; }
  [[nodiscard]] const Preview& preview() const { return preview_; }

  // Returns the resolved path that the user means by an operand. doc/inspect.md has the rules. Throws a usage
  // Error if the path is ambiguous, is outside the targets, or exists neither before nor after the commit.
  [[nodiscard]] Path locate(const std::string& operand, Preview::FollowLast follows) const;
  // Does the same for each operand from this index on, and follows no symlink at the end of a path.
  [[nodiscard]] std::vector<Path> locate_operands(const Invocation& invocation, size_t first) const;

  // Returns the escaped path as `canny show` prints it. Only a path in the first target is relative.
  [[nodiscard]] std::string display(const Path& path) const;

 private:
  [[nodiscard]] std::vector<Path> meanings_of(const Path& path, Preview::FollowLast follows) const;
  [[nodiscard]] bool is_known(const Path& path) const;
  [[nodiscard]] Error unknown_path_error(const std::string& operand, const Path& path) const;

  const std::string reference_;
  const std::vector<Path> targets_;
  const std::unique_ptr<TransactionOutput> output_;
  const Preview preview_;
};

}  // namespace canny
