// How a StagingArea begins, follows the manifest's name, changes its owner, and ends.
#include <algorithm>
#include <array>
#include <cerrno>

#include "txn/api/tuning.hpp"
#include "txn/base/escape.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/state.hpp"
#include "txn/s3/staging/staging_area.hpp"

namespace canny::s3 {
namespace {

// Nothing that is staged matters in these states.
bool is_final(const std::string& name) {
  return state_in(name) == ManifestState::dropped || state_in(name) == ManifestState::done;
}

}  // namespace

void StagingArea::add_manifest_directory() {
  if (tree_.lookup(top_node, directory_name_)) return;
  tree_.apply({Change::Kind::create, tree_.next_id(), top_node, directory_name_, S_IFDIR | S_IRWXU, 0, 0,
               Timestamp::now()});
}

void StagingArea::begin() {
  const MutexLock lock(mutex_);
  add_manifest_directory();
  is_loaded_ = true;
}

void StagingArea::load() {
  if (is_loaded_) return;
  const MutexLock lock(state_mutex_);
  if (is_loaded_) return;
  bool has_objects = true;
  try {
    state_.refresh();
    // The manifest is the first object of a transaction. So if it is still missing after others have been
    // seen, the transaction has ended, and is not just beginning.
    if (state_.name().empty()) {
      has_objects = !bucket_.list(directory_key_, ListDepth::recursive).objects.empty();
      if (has_objects) state_.refresh();
    }
    // If only the manifest has been deleted, the slots in the log keep recovery from deleting their data.
    if (has_objects) read_tree();
  } catch (const Error& error) {
    // The search for the manifest meets the damage again, and reports it for this transaction alone.
    if (error.kind() != ErrorKind::bad_data) throw;
  }
  const MutexLock tree_lock(mutex_);
  if (has_objects) add_manifest_directory();
  is_loaded_ = true;
}

// The log is complete before the state that needs it is entered, so it is read after the state.
void StagingArea::read_tree() {
  StagedTree tree = log_.read(pool_);
  const std::optional<ManifestState> state = state_in(state_.name());
  // Without a log, the transaction has just begun, or is being deleted, or its manifest has been created
  // again as StateObject::change() describes. But if it still has data, another program has deleted the log.
  is_remnant_ = !tree.has_entries(top_node) && state != ManifestState::open &&
                state != ManifestState::dropped && (state == ManifestState::done || data_.list().empty());
  {
    const MutexLock lock(mutex_);
    tree_ = std::move(tree);
    add_manifest_directory();
    for (const NodeId id : tree_.entries_of(tree_.lookup(top_node, directory_name_).value())) {
      if (get(id).size == get(id).bytes.size()) continue;
      tree_ = StagedTree();
      add_manifest_directory();
      throw Error(ErrorKind::bad_data, "the log in " + escape(directory_key_) + " lacks the bytes of a file");
    }
  }
  is_tree_current_ = true;
  follow_state();
}

// Gives the manifest in the tree the name that the state object has. The log need not record that.
void StagingArea::follow_state() {
  const std::string name = is_remnant_ ? "" : state_.name();
  const bool is_owner = state_.is_ours() && is_tree_current_ && !is_remnant_;
  if (is_owner) data_.begin_generation(state_.generation());
  const uint64_t generation = is_owner ? state_.generation() : 0;

  const MutexLock lock(mutex_);
  generation_ = generation;
  is_ending_ = is_final(name) || has_deleted_objects_;
  lacks_manifest_ = name.empty();
  const std::optional<NodeId> directory = tree_.lookup(top_node, directory_name_);
  if (!directory) return;
  Change change{Change::Kind::create, tree_.next_id(), *directory, name, S_IFREG | S_IRUSR | S_IWUSR};
  for (const NodeId entry : tree_.entries_of(*directory)) {
    if (!is_manifest(*directory, get(entry).name)) continue;
    change.kind = name.empty() ? Change::Kind::remove : Change::Kind::rename;
    change.node = entry;
  }
  if (!name.empty() || change.kind == Change::Kind::remove) tree_.apply(change);
}

void StagingArea::refresh_state() {
  const MutexLock lock(state_mutex_);
  if (state_.refresh() && !state_.is_ours()) is_tree_current_ = false;
  // A former owner keeps its tree, because its workers may still be using that.
  if (!is_tree_current_ && !has_owned_ && !state_.name().empty()) read_tree();
  follow_state();
}

NodeId StagingArea::create_manifest(NodeId directory, const std::string& name) {
  {
    const MutexLock lock(state_mutex_);
    has_owned_ = is_tree_current_ = true;
    state_.create(name);
    // If the manifest is being created again, so may have been the log.
    log_.restart();
    is_remnant_ = false;
    follow_state();
  }
  return lookup(directory, name).value();
}

// A rollback deletes the log and the data before the manifest. So if both are missing, this process has just
// created the manifest of a transaction that was rolled back. If only the log is missing, another program has
// deleted it, and it can be written again.
void StagingArea::check_log() {
  if (log_.exists()) return;
  is_remnant_ = data_.list().empty();
  if (is_remnant_) return;
  log_.restart();
  {
    const MutexLock lock(mutex_);
    ++change_count_;
  }
  sync();
}

bool StagingArea::has_lost_manifest() {
  const MutexLock lock(state_mutex_);
  return has_owned_ && state_.name().empty() && !has_deleted_objects_;
}

void StagingArea::delete_late_objects() {
  const MutexLock lock(state_mutex_);
  std::vector<std::string> keys;
  for (ObjectInfo& object : bucket_.list_all(directory_key_, ListDepth::recursive).objects)
    keys.push_back(std::move(object.key));
  state_.refresh();
  // canny deletes the full segments before the manifest. If one is left, another program has deleted the
  // manifest.
  const bool has_ended = state_.name().empty() && std::ranges::none_of(keys, ChangeLog::is_full_segment);
  if (has_ended && !keys.empty()) bucket_.remove(keys);
}

void StagingArea::rename_manifest(const std::string& old_name, const std::string& name) {
  const MutexLock lock(state_mutex_);
  if (state_.is_ours() && state_in(name) != ManifestState::dropped) sync();
  // After a rollback, this sync has written data again, so check_log() could not tell that from a purge.
  if (state_.is_ours() && !is_final(name)) state_.refresh();
  if (!state_.is_ours()) is_tree_current_ = false;
  const bool has_won = state_.change(old_name, name);
  if (has_won && !is_tree_current_) {
    read_tree();  // The previous owner may have logged more since this process read the log.
  } else if (has_won && !is_final(name)) {
    check_log();
  }
  has_owned_ |= has_won;
  if (has_won && is_remnant_) state_.remove();
  follow_state();
  if (!has_won || is_remnant_) throw IoError(ENOENT, "rename the manifest in", directory_key_);
}

// The full segments go first, so that nobody reads a log that has lost some of its other segments. The
// manifest goes last.
void StagingArea::delete_objects() {
  std::vector<std::string> full_segments;
  std::vector<std::string> others;
  for (ObjectInfo& object : bucket_.list_all(directory_key_, ListDepth::recursive).objects) {
    if (object.key == directory_key_ + std::string(StateObject::object_name)) continue;
    (ChangeLog::is_full_segment(object.key) ? full_segments : others).push_back(std::move(object.key));
  }
  if (!full_segments.empty()) bucket_.remove(full_segments);
  const size_t batches = (others.size() + tuning::keys_per_deletion - 1) / tuning::keys_per_deletion;
  pool_.for_each(batches, [&](size_t i) {
    const auto rest = std::span(others).subspan(i * tuning::keys_per_deletion);
    bucket_.remove(rest.first(std::min(rest.size(), tuning::keys_per_deletion)));
  });
  state_.remove();
  has_deleted_objects_ = true;
}

void StagingArea::remove_manifest() {
  const MutexLock lock(state_mutex_);
  delete_objects();
  follow_state();
}

void StagingArea::remove_manifest_directory() {
  const MutexLock state_lock(state_mutex_);
  if (!has_deleted_objects_) delete_objects();
  // SeaweedFS keeps the directory of deleted objects for a while, and shows it in listings.
  ignore_io_error([&] { bucket_.remove(std::array{directory_key_}); });
  const MutexLock lock(mutex_);
  tree_ = StagedTree();
}

}  // namespace canny::s3
