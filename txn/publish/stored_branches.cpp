#include "txn/publish/stored_branches.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>
#include <utility>
#include <variant>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/publish/target_location.hpp"

namespace canny {
namespace {

std::variant<StoredBranch, MissingBranch> follow(TargetOptions options, const std::string& id,
                                                 const BranchInfo& wanted) {
  const TargetIdentity& identity = wanted.targets[wanted.index];
  const auto missing = [&](std::string reason, bool is_in_reach) {
    return MissingBranch{wanted.index, identity.path, std::move(reason), is_in_reach,
                         identity.is_move_source};
  };
  options.path = identity.path;
  if (options.is_covered && options.is_covered(options.path))
    return missing("is covered by the job that this command runs in", false);
  try {
    std::unique_ptr<OpenTarget> target;
    retry_transient(options, [&] { target = std::make_unique<OpenTarget>(options); });
    const bool is_same = is_same_directory(identity_of(*target), identity);
    ManifestReading reading = read_manifest(*target, id, WithOutputs::no);
    if (reading.damage) throw Error(*reading.damage);
    if (!reading.manifest && is_same) return missing("no longer has its manifest", true);
    const std::optional<ManifestHeader>& header = reading.contents.header;
    if (!reading.manifest ||
        (header && (header->branch.targets != wanted.targets || header->branch.index != wanted.index)))
      return missing("is not mounted, or is another directory here", false);
    OpenTarget* opened = target.get();
    return StoredBranch{std::move(target), opened, std::move(reading.manifest), std::move(reading.contents)};
  } catch (const IoError& error) {
    return missing("is out of reach: " + describe_errno(error.code()), false);
  } catch (const Error& error) {
    return missing(fmt::format("cannot be read: {}", error.what()), false);
  }
}

// A copy of a target has the manifest too, but must not decide about the other targets.
bool is_copy_of_branch(const OpenTarget& target, const std::string& id, const BranchInfo& branch) {
  const TargetIdentity& original = branch.targets[branch.index];
  if (target.options().path == original.path) return false;
  const TargetIdentity own = identity_of(target);
  if (is_same_directory(own, original)) return false;
  const std::variant<StoredBranch, MissingBranch> there = follow(target.options(), id, branch);
  const auto* found = std::get_if<StoredBranch>(&there);
  return found != nullptr && !is_same_directory(identity_of(*found->target), own);
}

}  // namespace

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
  start_ = target.options().path;
  const bool is_copy =
      follows == FollowTargets::yes && !own.targets.empty() && is_copy_of_branch(target, id, own);
  for (uint32_t index = 0; index < std::max<size_t>(own.targets.size(), 1); ++index) {
    if (index == own.index) {
      found_.push_back({nullptr, &target, std::move(reading.manifest), std::move(reading.contents)});
    } else if (is_copy) {
      missing_.push_back({index, own.targets[index].path,
                          fmt::format("belongs with {}, and not with this copy of that directory",
                                      escape(own.targets[own.index].path))});
    } else if (follows == FollowTargets::yes) {
      std::variant<StoredBranch, MissingBranch> other = follow(target.options(), id, {own.targets, index});
      if (auto* missing = std::get_if<MissingBranch>(&other)) {
        missing_.push_back(std::move(*missing));
      } else {
        found_.push_back(std::get<StoredBranch>(std::move(other)));
      }
    }
  }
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
  // Without the first branch, the source of a move cannot know that its files were copied. It has not removed
  // any unless it is `done`, so it can be discarded.
  const Manifest& first_found = *found_.front().manifest;
  const bool is_orphan = first_found.header().branch.is_move_source && !missing_.empty() &&
                         missing_.front().index == 0 && missing_.front().is_in_reach;
  std::vector<ManifestState> states;
  states.reserve(found_.size());
  for (const StoredBranch& branch : found_) states.push_back(branch.state());
  const ManifestState whole = combined_state(states);
  return is_orphan && whole != ManifestState::done ? ManifestState::dropped : whole;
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
  if (needed == missing_.end() || state() == ManifestState::done) return std::nullopt;
  return error_for(*needed);
}

Error StoredBranches::error_for(const MissingBranch& branch) const {
  const std::string& id = found_.front().manifest->id();
  const std::string message = fmt::format("transaction {} also writes to {}, which {}", id,
                                          escape(branch.path.native()), branch.reason);
  const bool is_done = state() == ManifestState::done;
  const std::string last_resort =
      fmt::format("`canny {} --force {} -t {}` {} only what is within reach", is_done ? "commit" : "rollback",
                  id, shell_quote(start_.native()), is_done ? "finishes" : "rolls back");
  if (branch.is_in_reach)
    return {ErrorKind::io, message, "`canny export` saves what is left, and " + last_resort};
  return {
      ErrorKind::busy, message,
      "canny waits for all of the targets, so try again when and where they can be reached. If that one was "
      "renamed, put it back or name it with -t. If it is gone for good, " +
          last_resort};
}

void StoredBranches::leave_out(size_t found, const std::string& reason) {
  const StoredBranch& branch = found_[found];
  missing_.push_back(
      {branch.manifest->header().branch.index, branch.target->options().path, reason, false, true});
  log::warning("the source of the move, {}, {}, so it keeps its files", escape(missing_.back().path.native()),
               reason);
  found_[found].manifest.reset();  // It must go before its target.
  found_.erase(found_.begin() + static_cast<ptrdiff_t>(found));
}

void StoredBranches::leave_out_move_sources() {
  for (size_t i = found_.size(); i-- > 1;) {
    if (found_[i].manifest->header().branch.is_move_source) leave_out(i, "was not named in this command");
  }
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
      if (i > 0 && !found_[i].manifest->header().branch.is_move_source) take(found_[i]);
    });
    for (size_t i = found_.size(); i-- > 1;) {
      try {
        if (found_[i].manifest->header().branch.is_move_source) take(found_[i]);
      } catch (const IoError& error) {
        leave_out(i, "cannot be changed: " + describe_errno(error.code()));
      }
    }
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
