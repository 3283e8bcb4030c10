// The exceptions by which a transaction reports a conflict, lost data, or a target that was moved or deleted.
#pragma once

#include <cerrno>
#include <string>
#include <utility>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"

namespace canny {

// Reports that somebody else has changed paths that the transaction also changes. Nothing was published, and
// the transaction is held.
class Conflict : public Error {
 public:
  // `problems` must not be empty.
  explicit Conflict(std::vector<Problem> problems, ConflictRemedy remedy = ConflictRemedy::none,
                    std::string hint = {});

  [[nodiscard]] ConflictRemedy remedy() const { return remedy_; }
  [[nodiscard]] const std::vector<Problem>& problems() const { return problems_; }

 private:
  std::vector<Problem> problems_;
  ConflictRemedy remedy_;
};

// Reports that another program has deleted or damaged data of which canny has no other copy. A retry cannot
// help.
class DataLoss : public Error {
 public:
  // `problems` must not be empty.
  explicit DataLoss(std::vector<Problem> problems, std::string hint = {});
  [[nodiscard]] const std::vector<Problem>& problems() const { return problems_; }

 private:
  std::vector<Problem> problems_;
};

// Reports that a commit was undone except for the listed paths, whose old versions another program has
// deleted.
class UndoIncomplete : public DataLoss {
 public:
  explicit UndoIncomplete(std::vector<Problem> problems)
      : DataLoss(
            std::move(problems),
            "all other paths are as before the commit; where the new version had been published, it stays") {}
};

// Reports that the target directory itself has been deleted, together with all output that had shipped.
class TargetDeleted : public IoError {
 public:
  explicit TargetDeleted(const Path& path)
      : IoError(ENOENT, "write to", path.native(),
                "something has deleted that directory, with all that had shipped") {}
};

// Reports that the target's path no longer leads to the directory that holds the transaction. Nothing was
// published.
class TargetMoved : public Error {
 public:
  TargetMoved(const Path& path, Path new_path);
  [[nodiscard]] const Path& old_path() const { return old_path_; }
  // Returns the present path of the directory, or an empty path if that is not known.
  [[nodiscard]] const Path& new_path() const { return new_path_; }

 private:
  Path old_path_;
  Path new_path_;
};

}  // namespace canny
