#include "tests/unit/txn/verdict.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <catch2/catch.hpp>

#include "txn/base/names.hpp"
#include "txn/publish/publisher.hpp"

namespace canny::test {

namespace {

std::string bytes_in(const std::string& description) { return description.substr(description.find(' ') + 1); }

// The undo data of a patched file holds the bytes that the patch destroyed, at their own offsets.
bool can_be_pieced_together(const std::string& old, const std::string& patched, const std::string& saved) {
  for (size_t i = 0; i < old.size(); ++i) {
    if ((i >= patched.size() || patched[i] != old[i]) && (i >= saved.size() || saved[i] != old[i]))
      return false;
  }
  return true;
}

}  // namespace

bool reports_loss(const Error& error) {
  // A recovery hands on its error as a plain Error, so the message has to tell.
  const std::string message = error.what();
  return error.failure() == Failure::bad_data || message.find(lost_new_version) != std::string::npos ||
         message.find(lost_old_version) != std::string::npos;
}

Verdict::Verdict(const Playground& playground, const Stakes& stakes, Fault fault)
    : playground_(playground), fault_(fault), versions_{playground.visible()} {
  if (stakes.checkpoint_tree) versions_.push_back(*stakes.checkpoint_tree);
  versions_.push_back(stakes.new_tree);
}

std::optional<size_t> Verdict::version_found() const {
  const auto found = std::ranges::find(versions_, playground_.visible());
  if (found == versions_.end()) return std::nullopt;
  return found - versions_.begin();
}

void Verdict::check_before_recovery() const {
  if (version_found()) return;
  REQUIRE(std::ranges::count(playground_.hidden(), lock_name) == 1);
  const Tree found = playground_.visible();
  if (!found.contains("marker")) return;
  for (const auto& [path, expected] : versions_.back()) {
    const bool is_directory = expected.starts_with("40");
    REQUIRE((found.contains(path) && (is_directory || found.at(path) == expected)));
  }
}

void Verdict::require_as_told(const Told& told) const {
  const Tree found = playground_.visible();
  INFO(fmt::format("found: {}\nhidden: {}", found, playground_.hidden()));
  if (told.committed || !version_found()) REQUIRE(found == versions_.back());
  if (told.checkpointed) REQUIRE(found != versions_.front());
  if (told.rolled_back) REQUIRE(found == versions_.at(told.checkpointed ? 1 : 0));
}

// If a checkpoint cannot look at what it has published, a later change to that counts as a conflict.
void Verdict::commit_kept(const std::string& id, const Told& told) const {
  try {
    commit_held(playground_.where(), id, {});
  } catch (const Conflict&) {
    if (!told.checkpointed || fault_ >= Fault::kill) throw;
    commit_held(playground_.where(), id, {.on_conflict = OnConflict::mine});
  }
}

void Verdict::check_after_recovery(const Told& told, bool has_scratch) const {
  for (const Recovery& recovery : recover(playground_.where(), Takeover::on_proof)) {
    INFO((recovery.error ? recovery.error->what() : ""));
    REQUIRE(recovery.result != Recovery::Result::failed);
  }
  require_as_told(told);

  const Tree found = playground_.visible();
  const std::vector<StoredTransaction> kept = list_transactions(playground_.where());
  REQUIRE(kept.size() <= (found != versions_.back() && !told.rolled_back ? 1 : 0));
  // A job that is killed on its way to a hold is stalled too, but has kept nothing.
  const bool has_snapshot = !kept.empty() && has_scratch && is_saved_in(kept[0].scratch, kept[0].id);
  if (!kept.empty() && (kept[0].state == State::ready || has_snapshot)) {
    const std::optional<size_t> before = version_found();
    commit_kept(kept[0].id, told);
    REQUIRE(version_found() > before);
  } else if (!kept.empty()) {
    roll_back(playground_.where(), kept[0].id, Takeover::on_proof);
    REQUIRE(playground_.visible() == found);
  }
  if (told.held || (told.stalled && has_scratch)) REQUIRE(playground_.visible() == versions_.back());
  REQUIRE_THAT(playground_.hidden(), Catch::Equals(std::vector<std::string>{}));
}

// Each old file has its new version in place, or its bytes are still somewhere, or were in what vanished.
void Verdict::require_old_versions() const {
  const Tree found = playground_.visible();
  const std::set<std::string> contents = playground_.all_contents();
  for (const auto& [path, old] : versions_.front()) {
    if (!old.starts_with("100")) continue;
    const auto is_in_place = [&, name = path](const Tree& version) {
      return found.contains(name) && version.contains(name) &&
             bytes_in(found.at(name)) == bytes_in(version.at(name));
    };
    const std::string old_bytes = bytes_in(old);
    const std::string bytes_now = found.contains(path) ? bytes_in(found.at(path)) : "";
    const auto has_the_rest = [&](const std::string& saved) {
      return can_be_pieced_together(old_bytes, bytes_now, saved);
    };
    const bool was_removed_by_checkpoint = versions_.size() > 2 && !versions_[1].contains(path);
    INFO(path);
    REQUIRE((std::ranges::any_of(contents, has_the_rest) || was_removed_by_checkpoint ||
             std::ranges::any_of(versions_, is_in_place)));
  }
}

void Verdict::check_after_deletion(Told told) const {
  if (told.committed || told.rolled_back) require_as_told(told);
  for (const Recovery& recovery : recover(playground_.where(), Takeover::on_proof)) {
    if (!recovery.error) continue;
    INFO(recovery.error->what());
    REQUIRE(reports_loss(*recovery.error));
    told.of_loss = true;
  }
  if (told.of_loss && !version_found()) return require_old_versions();
  require_as_told(told);

  for (const StoredTransaction& kept : list_transactions(playground_.where())) {
    const std::optional<size_t> before = version_found();
    try {
      commit_held(playground_.where(), kept.id, {});
      INFO(fmt::format("found: {}", playground_.visible()));
      REQUIRE(version_found() > before);
    } catch (const Error&) {
      REQUIRE(version_found() == before);
    }
  }
}

}  // namespace canny::test
