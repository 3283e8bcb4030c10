#include "txn/export/transaction_output.hpp"

#include "txn/exec/retry.hpp"
#include "txn/format/output_log.hpp"
#include "txn/publish/manifest_reader.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/stored_internal.hpp"

namespace canny {
namespace {

// An object store publishes by copying, so its staged output stays whole until the commit is done.
void require_not_publishing(const OpenTarget& target, ManifestState state, std::string_view id) {
  if (state != ManifestState::done && (!is_half_published(state) || target.object_store() != nullptr)) return;
  throw Error(
      ErrorKind::busy,
      "transaction " + std::string(id) + " is being published, so its output is no longer in one place",
      "canny recover finishes that, if it has died");
}

std::unique_ptr<BranchOutput> read_branch_output(OpenTarget& target, std::string_view id,
                                                 const std::optional<Path>& saved_in) {
  ManifestReading reading = read_usable_manifest(target, id, WithOutputs::yes);
  const ManifestState state = reading.manifest->state();
  require_not_publishing(target, state, id);
  const std::optional<ManifestHeader>& header = reading.contents.header;
  const std::optional<Path> saved = header ? find_saved_output(*header, saved_in) : std::nullopt;
  if (saved && state != ManifestState::ready && !is_half_published(state))
    return read_snapshot_output(target, TargetPresence::exists, id, *saved);
  if (state == ManifestState::open) add_name_log(reading.manifest->directory(), reading.contents);
  return read_staged_output(target, std::move(reading));
}

}  // namespace

TransactionOutput::TransactionOutput(const TargetOptions& options, std::string_view transaction_id,
                                     const std::optional<Path>& saved_in) {
  OpenTarget& target = *targets_.emplace_back(std::make_unique<OpenTarget>(options));
  const std::string id = find_intervals(target, transaction_id).current;
  const StoredBranches& stored = stored_.emplace(target, read_usable_manifest(target, id, WithOutputs::no));
  require_not_publishing(target, stored.state(), id);
  const bool has_one_target = stored.size() == 1 && stored.missing().empty();
  for (const StoredBranch& branch : stored.found()) {
    branches_.push_back({branch.target, TargetPresence::exists,
                         has_one_target ? Path() : export_directory_of(branch.target->options().path),
                         read_branch_output(*branch.target, id, saved_in)});
  }
  for (const MissingBranch& branch : stored.missing()) {
    if (const std::optional<Path> saved = stored.saved_output_of(branch, saved_in)) {
      TargetOptions other = options;
      other.path = branch.path;
      add_without_manifest({other, *saved, export_directory_of(branch.path)}, id);
    } else {
      left_out_.push_back({branch.path.native(), branch.reason});
    }
  }
}

TransactionOutput::TransactionOutput(const std::vector<SavedBranch>& branches,
                                     std::string_view transaction_id) {
  for (const SavedBranch& branch : branches) {
    add_without_manifest(
        branch, interval_saved_in(branch.saved_in, transaction_id).value_or(std::string(transaction_id)));
  }
}

void TransactionOutput::add_without_manifest(const SavedBranch& branch, std::string_view id) {
  const bool exists =
      ignore_missing([&] { targets_.push_back(std::make_unique<OpenTarget>(branch.target)); });
  // If the target is gone, another directory takes its place, because an export still needs the worker pool.
  if (!exists)
    targets_.push_back(
        std::make_unique<OpenTarget>(branch.target, Directory::open(Storage::real(), branch.saved_in)));
  OpenTarget& target = *targets_.back();
  const TargetPresence presence = exists ? TargetPresence::exists : TargetPresence::deleted;
  branches_.push_back(
      {&target, presence, branch.directory, read_snapshot_output(target, presence, id, branch.saved_in)});
}

}  // namespace canny
