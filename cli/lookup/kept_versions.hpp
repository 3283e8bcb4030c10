// Finds the old versions that commits with --keep-old have kept, and deletes those whose time is up.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/arguments/command.hpp"
#include "cli/report/receipt.hpp"
#include "txn/kept.hpp"

namespace canny {

// Lists a target, deletes what has expired there, and returns the rest. Every command that looks at a target
// does so through this function.
TargetContents list_and_expire(const TargetOptions& target, FollowTargets follows);

struct FoundKept {
  TargetOptions target;
  KeptVersions kept;
  std::optional<Receipt> receipt;

  // Returns the id as the user must type it.
  [[nodiscard]] std::string reference() const;
};

// Lists what is kept in the directory, and in the targets below it that the index knows. Without a directory,
// it lists the working directory and all targets that the index knows.
std::vector<FoundKept> list_kept(const Settings& settings, const std::optional<Path>& directory);

// Finds a transaction's old versions in one of its targets, by any name that `canny show` takes. If there are
// none, it throws a usage Error that says why.
FoundKept find_kept(const Invocation& invocation, const std::string& name);

// Returns nothing if the target has none of that transaction's, or if they are another user's.
std::optional<KeptVersions> kept_in(const TargetOptions& target, const std::string& id);

}  // namespace canny
