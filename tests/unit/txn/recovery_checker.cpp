#include "tests/unit/txn/recovery_checker.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "tests/unit/catch.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/publish/publisher.hpp"

namespace canny::test {

namespace {

std::string bytes_in(const std::string& description) { return description.substr(description.find(' ') + 1); }

// Returns true if each old byte is still in the patched file or in the undo data. The undo data holds the
// bytes that the patch overwrote, at their original offsets.
bool can_be_restored(const std::string& old, const std::string& patched, const std::string& saved) {
  for (size_t i = 0; i < old.size(); ++i) {
    if ((i >= patched.size() || patched[i] != old[i]) && (i >= saved.size() || saved[i] != old[i]))
      return false;
  }
  return true;
}

}  // namespace

bool reports_loss(const Error& error) {
  // Recovery passes its error on as a plain Error, so only the message shows the cause.
  const std::string message = error.what();
  return error.kind() == ErrorKind::bad_data || message.find(lost_new_version) != std::string::npos ||
         message.find(lost_old_version) != std::string::npos ||
         message.find("no longer has its manifest") != std::string::npos;
}

RecoveryChecker::RecoveryChecker(const TestEnvironment& environment, const SweepOptions& sweep, Fault fault)
    : environment_(environment),
      fault_(fault),
      marker_(sweep.marker),
      on_conflict_(sweep.on_conflict),
      check_kept_(sweep.check_kept),
      versions_{environment.visible()} {
  if (sweep.checkpoint_tree) versions_.push_back(*sweep.checkpoint_tree);
  versions_.push_back(sweep.new_tree);
}

std::optional<size_t> RecoveryChecker::version_found() const {
  const auto found = std::ranges::find(versions_, environment_.visible());
  if (found == versions_.end()) return std::nullopt;
  return found - versions_.begin();
}

void RecoveryChecker::check_before_recovery() const {
  if (version_found()) return;
  REQUIRE(std::ranges::any_of(environment_.hidden(), [](const std::string& path) {
    return Path(path).filename().native() == lock_name;
  }));
  const Tree found = environment_.visible();
  if (!found.contains(marker_)) return;
  for (const auto& [path, expected] : versions_.back()) {
    const bool is_directory = expected.starts_with("40");
    REQUIRE((found.contains(path) && (is_directory || found.at(path) == expected)));
  }
}

void RecoveryChecker::require_reported_outcome(const ReportedOutcome& reported) const {
  const Tree found = environment_.visible();
  INFO(fmt::format("found: {}\nhidden: {}", found, environment_.hidden()));
  if (reported.committed || !version_found()) REQUIRE(found == versions_.back());
  if (reported.checkpointed) REQUIRE(found != versions_.front());
  if (reported.rolled_back) REQUIRE(found == versions_.at(reported.checkpointed ? 1 : 0));
}

// If a checkpoint cannot stat what it has published, a later change to those entries counts as a conflict.
// The commit then needs OnConflict::mine.
void RecoveryChecker::commit_remaining(const std::string& id, const ReportedOutcome& reported) const {
  try {
    commit_held(environment_.target_options(), id, {.on_conflict = on_conflict_});
  } catch (const Conflict&) {
    if (!reported.checkpointed || fault_ >= Fault::kill) throw;
    commit_held(environment_.target_options(), id, {.on_conflict = OnConflict::mine});
  }
}

void RecoveryChecker::check_after_recovery_in(size_t target, const ReportedOutcome& reported) const {
  for (const Recovery& recovery : environment_.recover_in(target)) {
    INFO((recovery.error ? recovery.error->what() : ""));
    REQUIRE(recovery.result != Recovery::Result::failed);
  }
  require_reported_outcome(reported);
}

void RecoveryChecker::check_after_recovery(const ReportedOutcome& reported, bool has_scratch) const {
  for (const Recovery& recovery : environment_.recover_everywhere()) {
    INFO((recovery.error ? recovery.error->what() : ""));
    REQUIRE(recovery.result != Recovery::Result::failed);
  }
  require_reported_outcome(reported);

  const Tree found = environment_.visible();
  const std::vector<StoredTransaction> remaining = list_transactions(environment_.target_options());
  // If the transaction changes nothing, the tree does not show whether it has been committed.
  const bool changes_nothing = versions_.front() == versions_.back();
  const bool is_committed = changes_nothing ? reported.committed : found == versions_.back();
  REQUIRE(remaining.size() <= (!is_committed && !reported.rolled_back ? 1 : 0));
  // A job that is killed while canny is holding its transaction is also stalled, but has no saved output.
  const bool has_snapshot = !remaining.empty() && has_scratch && !remaining[0].saved_in.empty();
  if (!remaining.empty() && (remaining[0].state == ManifestState::ready || has_snapshot)) {
    const std::optional<size_t> before = version_found();
    commit_remaining(remaining[0].id, reported);
    REQUIRE((changes_nothing ? version_found() == before : version_found() > before));
  } else if (!remaining.empty()) {
    roll_back(environment_.target_options(), remaining[0].id, Takeover::if_proven_dead);
    REQUIRE(environment_.visible() == found);
  }
  if (reported.held || (reported.stalled && has_scratch)) REQUIRE(environment_.visible() == versions_.back());
  if (check_kept_) check_kept_(environment_);
  REQUIRE_THAT(environment_.hidden(), Catch::Matchers::Equals(std::vector<std::string>{}));
}

// Checks that canny has destroyed no old file. Each old file must have a valid version in place, or its bytes
// must still exist on the target or in the entry that the test deleted.
void RecoveryChecker::require_old_versions() const {
  const Tree found = environment_.visible();
  const std::set<std::string> contents = environment_.all_contents();
  for (const auto& [path, old] : versions_.front()) {
    if (!old.starts_with("100")) continue;
    const auto is_in_place = [&, name = path](const Tree& version) {
      return found.contains(name) && version.contains(name) &&
             bytes_in(found.at(name)) == bytes_in(version.at(name));
    };
    const std::string old_bytes = bytes_in(old);
    const std::string bytes_now = found.contains(path) ? bytes_in(found.at(path)) : "";
    const auto has_missing_bytes = [&](const std::string& saved) {
      return can_be_restored(old_bytes, bytes_now, saved);
    };
    const bool was_removed_by_checkpoint = versions_.size() > 2 && !versions_[1].contains(path);
    INFO(path);
    REQUIRE((std::ranges::any_of(contents, has_missing_bytes) || was_removed_by_checkpoint ||
             std::ranges::any_of(versions_, is_in_place)));
  }
}

void RecoveryChecker::check_after_deletion(ReportedOutcome reported) const {
  if (reported.committed || reported.rolled_back) require_reported_outcome(reported);
  for (const Recovery& recovery : environment_.recover_everywhere()) {
    if (!recovery.error) continue;
    INFO(recovery.error->what());
    REQUIRE(reports_loss(*recovery.error));
    reported.has_data_loss = true;
  }
  if (reported.has_data_loss && !version_found()) return require_old_versions();
  require_reported_outcome(reported);

  for (const StoredTransaction& remaining : list_transactions(environment_.target_options())) {
    const std::optional<size_t> before = version_found();
    try {
      commit_held(environment_.target_options(), remaining.id, {.on_conflict = on_conflict_});
      INFO(fmt::format("found: {}", environment_.visible()));
      REQUIRE(version_found() > before);
    } catch (const Error&) {
      REQUIRE(version_found() == before);
    }
  }
}

}  // namespace canny::test
