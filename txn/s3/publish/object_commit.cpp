#include "txn/s3/publish/object_commit.hpp"

#include <algorithm>

#include "txn/api/transaction_errors.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/commit.hpp"
#include "txn/publish/logged_directories.hpp"
#include "txn/s3/publish/key_survey.hpp"
#include "txn/s3/publish/object_form.hpp"
#include "txn/s3/publish/object_publisher.hpp"
#include "txn/s3/publish/reported_refusals.hpp"

namespace canny::s3 {
namespace {

std::vector<Problem> sorted_together(std::vector<Problem> some, const std::vector<Problem>& more) {
  some.insert(some.end(), more.begin(), more.end());
  std::ranges::sort(some, {}, &Problem::path);
  return some;
}

void log_object_plan(Manifest& manifest, const Plan& plan) {
  std::string no_conflict;
  encode(ConflictRecord{}, no_conflict);
  manifest.append(no_conflict);
  manifest.log_plan(plan);
}

// The steps of one attempt to publish. A first attempt and a recovery both use them.
class ObjectCommit : Immovable {
 public:
  ObjectCommit(const CommitContext& context, Plan& plan)
      : context_(context),
        options_(context.target.options()),
        plan_(plan),
        items_(list_commit_items(context.area, context.url, plan)),
        uploads_(context.bucket, context.url, context.target.root(), context.manifest.id()),
        writer_(context.bucket, context.area, context.target, uploads_, context.early, sizes_) {}

  // Finds the keys that exist, and the items that cannot be published.
  void survey() {
    options_.report_phase(CommitPhase::checking);
    refuse_altered_keys(context_.bucket, context_.area.data().new_key(), options_, items_);
    context_.target.pool().for_each(2, [&](size_t task) {
      if (task == 0) return survey_keys(context_.bucket, context_.url, context_.target, items_);
      retry_transient(options_, [&] { sizes_ = context_.area.data().list(); });
    });
    context_.target.pool().for_each(items_.size(), [&](size_t i) { refuse_if_lost(items_[i]); });
    if (context_.manifest.header().has_checksums || plan_.adds_checksums) add_checksums();
  }

  void require_no_conflict() const {
    std::vector<Problem> taken;
    std::vector<Problem> refused;
    for (const CommitItem& item : items_) {
      if (!item.refusal.empty()) refused.push_back({item.path, item.refusal});
      if (item.refusal.empty() && item.exists) taken.push_back({item.path, exists_in_bucket});
    }
    require_settled(taken, refused);
    warn_of_applied_rules(items_);
  }

  // On return, the plan says what has been left out.
  void publish() {
    options_.report_phase(CommitPhase::publishing);
    ObjectPublisher publisher(context_.bucket, context_.area, context_.url, context_.manifest, writer_,
                              options_, plan_.on_conflict, common_metadata_);
    const std::vector<const CommitItem*> order = order_of_publishing();
    const auto publish_some = [&](size_t begin, size_t end) {
      context_.target.pool().for_each(end - begin, [&](size_t i) { publisher.publish(*order[begin + i]); });
      require_settled(publisher.taken(), publisher.refused());
    };
    const size_t before_last = order.size() - (!order.empty() && order.back()->is_closed_last ? 1 : 0);
    publish_some(0, before_last);
    publish_some(before_last, order.size());
    abort_uploads();

    plan_.skipped = sorted_together(publisher.taken(), publisher.refused());
    for (const Problem& skipped : plan_.skipped) plan_.unpublished.push_back(skipped.path + '/');
    plan_.conflict_paths = publisher.conflict_paths();
    if (!plan_.skipped.empty() || !plan_.conflict_paths.empty()) log_object_plan(context_.manifest, plan_);
  }

  void abort_uploads() { uploads_.abort_all(context_.target); }

  void add_to(CommitReport& report) const {
    report.checksums = computed_checksums_;
    for (const CommitItem& item : items_) {
      if (item.is_hard_link && !report.unpublished.contains(item.path + '/'))
        report.copied.push_back({item.path, "S3 has no hard links"});
    }
  }

 private:
  // Throws unless the plan lets the commit go on without these outputs.
  void require_settled(const std::vector<Problem>& taken, const std::vector<Problem>& refused) const {
    const std::vector<Problem> unsettled =
        plan_.on_conflict == OnConflict::fail ? taken : std::vector<Problem>();
    const Directory& directory = context_.manifest.directory();
    if (!refused.empty() && !(plan_.leaves_out_refused && have_been_reported(directory, refused))) {
      // The user's earlier `theirs` was not meant for these outputs, and must not apply to them in a
      // recovery.
      if (std::exchange(plan_.leaves_out_refused, false) &&
          context_.manifest.state() == ManifestState::attaching)
        log_object_plan(context_.manifest, plan_);
      ignore_io_error([&] { note_as_reported(directory, refused); });
      throw Conflict(
          sorted_together(refused, unsettled), ConflictRemedy::theirs,
          "--on-conflict=theirs discards what cannot be published, so first save it with `canny export`");
    }
    if (!unsettled.empty()) throw Conflict(sorted_together(unsettled, {}), ConflictRemedy::any);
  }

  [[nodiscard]] bool has_all_data(NodeId node) const {
    return node != 0 && std::ranges::all_of(context_.area.extents(node), [&](const DataExtent& extent) {
             const auto found = sizes_.find(extent.object);
             return found != sizes_.end() && extent.object_offset + extent.length <= found->second;
           });
  }

  // Another program, such as `rclone sync` or a lifecycle rule, may have deleted hidden objects. That does
  // not matter for an item that an earlier attempt has published.
  void refuse_if_lost(CommitItem& item) const {
    if (!item.refusal.empty() || has_all_data(item.node)) return;
    std::optional<ObjectInfo> found;
    if (item.exists) retry_transient(options_, [&] { found = context_.bucket.head(item.key); });
    item.is_published = found && metadata_value(*found, id_metadata) == context_.manifest.id();
    if (!item.is_published) item.refusal = lost_new_version;
  }

  void add_checksums() {
    const ManifestContents contents = context_.manifest.read(WithOutputs::yes);
    std::map<std::string, std::string> logged;
    for (const auto& [id, record] : contents.outputs) {
      if (record.staged_in != no_inode) logged[staged_name_of(record)] = record.sha256;
    }
    std::vector<CommitItem*> unknown;
    size_t files = 0;
    for (CommitItem& item : items_) {
      if (item.type != S_IFREG) continue;
      ++files;
      item.sha256 = logged[item.slot];
      if (item.sha256.empty() && item.refusal.empty() && !item.is_published) unknown.push_back(&item);
    }
    context_.target.pool().for_each(
        unknown.size(), [&](size_t i) { unknown[i]->sha256 = writer_.checksum_of(unknown[i]->node); });
    for (const CommitItem* item : unknown) computed_checksums_[item->path] = item->sha256;
    common_metadata_[file_count_metadata] = std::to_string(files);
  }

  // Large files go first, because they take longest. Small ones follow in the order of their bundles.
  [[nodiscard]] std::vector<const CommitItem*> order_of_publishing() const {
    std::vector<std::tuple<bool, DataId, const CommitItem*>> ranked;
    for (const CommitItem& item : items_) {
      if (item.is_published) continue;
      const bool is_small =
          item.node != 0 && context_.area.stat(item.node).size < tuning::min_unbundled_write;
      const std::vector<DataExtent> extents =
          is_small ? context_.area.extents(item.node) : std::vector<DataExtent>();
      ranked.emplace_back(item.is_closed_last, extents.empty() ? 0 : extents.front().object, &item);
    }
    std::sort(ranked.begin(), ranked.end());
    std::vector<const CommitItem*> order;
    order.reserve(ranked.size());
    for (const auto& [is_last, bundle, item] : ranked) order.push_back(item);
    return order;
  }

  const CommitContext& context_;
  const TargetOptions& options_;
  Plan& plan_;
  std::vector<CommitItem> items_;
  ObjectSizes sizes_;
  UploadLog uploads_;
  ObjectWriter writer_;
  Metadata common_metadata_;
  std::map<std::string, std::string> computed_checksums_;
};

// The state must be `done`.
CommitReport clean_up_objects(const CommitContext& context, const Plan& plan) {
  CommitReport report{.skipped = plan.skipped,
                      .unpublished = {plan.unpublished.begin(), plan.unpublished.end()}};
  for (const auto& [path, copy] : plan.conflict_paths) report.conflict_copies[path] = {copy};
  context.target.options().report_phase(CommitPhase::cleaning);
  context.manifest.destroy();
  return report;
}

CommitReport publish_and_clean_up(const CommitContext& context, const Plan& plan, ObjectCommit& commit) {
  // 3. Publish, in the state `attaching`. A crash leaves some of the objects, and perhaps unfinished uploads.
  //    Recovery repeats steps 1 and 3.
  try {
    commit.publish();
  } catch (const Conflict& conflict) {
    log_if_conflict(context.manifest, conflict, ManifestState::attaching);
    ignore_io_error([&] { commit.abort_uploads(); });
    throw;
  } catch (const IoError& error) {
    // Another process may have finished the commit, and deleted the data.
    if (!is_transient(error)) context.manifest.confirm_ownership();
    throw;
  }

  // 4. Clean, in the state `done`. A crash leaves hidden objects, which recovery deletes.
  context.manifest.enter(ManifestState::done);
  CommitReport report = clean_up_objects(context, plan);
  commit.add_to(report);
  return report;
}

}  // namespace

CommitReport commit_objects(const CommitContext& context, Plan changes, OnConflict on_conflict) {
  // 1. Check, in the state `ready`. After a conflict or a crash, the transaction is held.
  changes.on_conflict = on_conflict;
  ObjectCommit commit(context, changes);
  commit.survey();
  try {
    commit.require_no_conflict();
  } catch (const Conflict&) {
    ignore_io_error([&] { commit.abort_uploads(); });
    throw;
  }

  // 2. Log the plan, and decide. From here on, the commit is always finished and never undone.
  log_object_plan(context.manifest, changes);
  context.manifest.enter(ManifestState::attaching);
  return publish_and_clean_up(context, changes, commit);
}

CommitReport finish_committing_objects(const CommitContext& context, const Plan& logged,
                                       OnConflict on_conflict) {
  if (context.manifest.state() == ManifestState::done) return clean_up_objects(context, logged);
  Plan plan = logged.clone();
  if (on_conflict != OnConflict::fail) plan.on_conflict = on_conflict;
  plan.leaves_out_refused |= on_conflict == OnConflict::theirs;
  plan.skipped.clear();
  plan.unpublished.clear();
  log_object_plan(context.manifest, plan);
  ObjectCommit commit(context, plan);
  commit.survey();
  return publish_and_clean_up(context, plan, commit);
}

}  // namespace canny::s3
