#include "txn/publish/stored_branches.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>
#include <utility>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/saved_output.hpp"

namespace canny {

ManifestState StoredBranch::state() const {
  return is_stalled(manifest->state(), contents.header) ? ManifestState::stalled : manifest->state();
}

bool StoredBranch::has_owner_saved_output(const std::optional<Path>& hint) const {
  if (!manifest->owner() || !contents.header) return false;
  const std::optional<Path> saved_in = find_saved_output(*contents.header, hint);
  return saved_in && has_stopped_shipping(*manifest->owner(), *saved_in, manifest->id());
}

StoredBranches::StoredBranches(OpenTarget& target, ManifestReading reading, FollowTargets follows) {
  if (reading.damage) throw Error(*reading.damage);
  if (!reading.manifest) return;
  const std::string id = reading.manifest->id();
  const BranchInfo own = reading.manifest->header().branch;
  for (uint32_t index = 0; index < std::max<size_t>(own.targets.size(), 1); ++index) {
    if (index == own.index) {
      found_.push_back({nullptr, &target, std::move(reading.manifest), std::move(reading.contents)});
    } else if (follows == FollowTargets::yes) {
      follow(target, id, {own.targets, index});
    }
  }
}

void StoredBranches::follow(const OpenTarget& start, const std::string& id, const BranchInfo& wanted) {
  const TargetIdentity& identity = wanted.targets[wanted.index];
  MissingBranch missing{wanted.index, identity.path, "is covered by the job that this command runs in"};
  missing.is_move_source = identity.is_move_source;
  TargetOptions options = start.options();
  options.path = identity.path;
  try {
    if (!options.is_covered || !options.is_covered(options.path)) {
      std::unique_ptr<OpenTarget> target;
      Attributes root;
      retry_transient(options, [&] {
        target = std::make_unique<OpenTarget>(options);
        // On NFS, this stat also makes the client forget a cached failure to find the manifest.
        root = target->root().metadata().stat(Freshness::fresh);
      });
      ManifestReading reading = read_manifest(*target, id, WithOutputs::no);
      if (reading.damage) throw Error(*reading.damage);
      const std::optional<ManifestHeader>& header = reading.contents.header;
      if (reading.manifest &&
          (!header || (header->branch.targets == wanted.targets && header->branch.index == wanted.index))) {
        OpenTarget* opened = target.get();
        found_.push_back(
            {std::move(target), opened, std::move(reading.manifest), std::move(reading.contents)});
        return;
      }
      missing.is_in_reach = !reading.manifest && root.inode_number == identity.inode_number;
      missing.reason =
          missing.is_in_reach ? "no longer has its manifest" : "is not mounted, or is another directory here";
    }
  } catch (const IoError& error) {
    missing.reason = "is out of reach: " + describe_errno(error.code());
  } catch (const Error& error) {
    missing.reason = fmt::format("cannot be read: {}", error.what());
  }
  missing_.push_back(std::move(missing));
}

std::vector<Branch> StoredBranches::branches() const {
  std::vector<Branch> branches;
  for (const StoredBranch& branch : found_) {
    const ManifestState state = branch.manifest->state();
    const bool has_plan = (is_half_published(state) || state == ManifestState::done) && branch.contents.plan;
    branches.push_back({*branch.target, *branch.manifest, has_plan ? &*branch.contents.plan : nullptr});
  }
  return branches;
}

ManifestState StoredBranches::state() const {
  std::vector<ManifestState> states;
  states.reserve(found_.size());
  for (const StoredBranch& branch : found_) states.push_back(branch.state());
  return combined_state(states);
}

bool StoredBranches::is_undo_incomplete() const {
  return std::ranges::any_of(
      found_, [](const StoredBranch& branch) { return branch.manifest->is_undo_incomplete(); });
}

std::optional<Path> StoredBranches::saved_output_of(const MissingBranch& branch,
                                                    const std::optional<Path>& hint) const {
  ManifestHeader header = found_.front().manifest->header();
  header.branch.index = branch.index;
  header.scratch = directory_of_branch(header.scratch, branch.index).native();
  header.rescue = directory_of_branch(header.rescue, branch.index).native();
  return find_saved_output(header, hint);
}

// A missing manifest never decides anything. It is only harmless if the other branches show the outcome, or
// if none of them has changed its target.
std::optional<Error> StoredBranches::recovery_obstacle() const {
  for (const MissingBranch& branch : missing_) {
    // The source of a move is often on a node's local disk, and the copy must not depend on that node.
    if (branch.is_move_source) continue;
    if (!branch.is_in_reach || is_half_published(state())) return error_for(branch);
  }
  return std::nullopt;
}

std::optional<Error> StoredBranches::commit_obstacle() const {
  if (std::optional<Error> obstacle = recovery_obstacle()) return obstacle;
  const auto needed = std::ranges::find(missing_, false, &MissingBranch::is_move_source);
  if (needed == missing_.end() || state() == ManifestState::done || state() == ManifestState::dropped)
    return std::nullopt;
  return error_for(*needed);
}

Error StoredBranches::error_for(const MissingBranch& branch) const {
  const std::string& id = found_.front().manifest->id();
  const std::string message = fmt::format("transaction {} also writes to {}, which {}", id,
                                          escape(branch.path.native()), branch.reason);
  const std::string last_resort =
      state() == ManifestState::done
          ? fmt::format("`canny commit --force {}` finishes the other targets", id)
          : fmt::format("`canny rollback --force {}` rolls back only the other targets", id);
  if (branch.is_in_reach) return {ErrorKind::io, message, last_resort};
  return {
      ErrorKind::busy, message,
      "canny waits for all of the targets, so try again when and where they can be reached; if that one is "
      "gone for good, " +
          last_resort};
}

void StoredBranches::take_over(Takeover takeover, const std::optional<Path>& saved_in) {
  const auto takeover_of = [&](const StoredBranch& branch) {
    return branch.has_owner_saved_output(saved_in) ? Takeover::forced : takeover;
  };
  // A living owner may have released some of its branches already, and must keep the rest.
  for (size_t i = 1; i < found_.size(); ++i)
    found_[i].manifest->require_may_take_over(takeover_of(found_[i]));
  const auto take = [&](StoredBranch& branch) {
    const bool had_owner = branch.manifest->owner().has_value();
    branch.manifest->take_over(takeover_of(branch));
    // The previous owner may have appended records since the first read.
    if (had_owner) branch.contents = branch.manifest->read(WithOutputs::no);
  };
  // Of two processes that try this at once, only the one that wins the first branch goes on.
  take(found_.front());
  try {
    for_each_branch(branches(), [&](size_t i) {
      if (i > 0) take(found_[i]);
    });
  } catch (const std::exception&) {
    release();
    throw;
  }
}

void StoredBranches::release() {
  for (const StoredBranch& branch : boost::adaptors::reverse(found_)) {
    if (branch.manifest->owner() == branch.target->this_process()) release_ownership(*branch.manifest);
  }
}

void release_ownership(Manifest& manifest) {
  try {
    manifest.release(manifest.state());
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace canny
