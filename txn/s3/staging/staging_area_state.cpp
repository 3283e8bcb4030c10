// How a StagingArea begins, follows the manifest's name, changes its owner, and ends.
#include <algorithm>
#include <array>
#include <cerrno>

#include "txn/exec/retry.hpp"
#include "txn/format/state.hpp"
#include "txn/s3/staging/staging_area.hpp"

namespace canny::s3 {
namespace {

std::optional<ManifestState> state_in(const std::string& name) {
  return parse_state(name.substr(0, name.find('@')));
}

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
  state_.refresh();
  // The manifest is the first object of a transaction. So if it is missing after others have been seen, the
  // transaction has ended, and is not just beginning.
  if (state_.name().empty() && !bucket_.list(directory_key_, ListDepth::recursive).objects.empty()) {
    state_.refresh();
    const MutexLock tree_lock(mutex_);
    add_manifest_directory();
  }
  if (!state_.name().empty()) read_tree();
  is_loaded_ = true;
}

// The log is complete before the state that needs it is entered, so it is read after the state. But it is
// deleted after the manifest, so an empty log may mean that the transaction has ended meanwhile.
void StagingArea::read_tree() {
  StagedTree tree = log_.read(pool_);
  if (!tree.has_entries(top_node)) state_.refresh();
  {
    const MutexLock lock(mutex_);
    if (state_.name().empty()) tree = StagedTree();
    tree_ = std::move(tree);
    if (!state_.name().empty()) add_manifest_directory();
  }
  is_tree_current_ = true;
  follow_state();
}

// Gives the manifest in the tree the name that the state object has. The log need not record that.
void StagingArea::follow_state() {
  const std::string& name = state_.name();
  const bool is_owner = state_.is_ours() && is_tree_current_;
  if (is_owner) data_.begin_generation(state_.generation());
  const uint64_t generation = is_owner ? state_.generation() : 0;

  const MutexLock lock(mutex_);
  generation_ = generation;
  is_ending_ = name.empty() || is_final(name);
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
    follow_state();
  }
  return lookup(directory, name).value();
}

void StagingArea::rename_manifest(const std::string& old_name, const std::string& name) {
  const MutexLock lock(state_mutex_);
  if (state_.is_ours() && state_in(name) != ManifestState::dropped) sync();
  if (!state_.is_ours()) is_tree_current_ = false;
  const bool has_won = state_.change(old_name, name);
  // The previous owner may have logged more since this process read the log.
  if (has_won && !is_tree_current_) read_tree();
  has_owned_ |= has_won;
  follow_state();
  if (!has_won) throw IoError(ENOENT, "rename the manifest in", directory_key_);
}

std::vector<std::string> StagingArea::list_keys(const std::string& prefix) {
  std::vector<std::string> keys;
  for (ObjectInfo& object : bucket_.list_all(prefix, ListDepth::recursive).objects)
    keys.push_back(std::move(object.key));
  return keys;
}

// The data goes first, because it is most of the work. Until the manifest is gone, recovery can still tell
// how the transaction ended.
void StagingArea::remove_manifest() {
  const MutexLock lock(state_mutex_);
  if (const std::vector<std::string> keys = list_keys(data_.key_prefix()); !keys.empty())
    bucket_.remove(keys);
  state_.remove();
  follow_state();
}

void StagingArea::remove_all_objects(NodeId directory) {
  const MutexLock state_lock(state_mutex_);
  // This process may have failed to create the manifest, and not know that its request took effect.
  if (const std::vector<std::string> keys = list_keys(directory_key_); !keys.empty()) bucket_.remove(keys);
  // SeaweedFS keeps the directory of deleted objects for a while, and shows it in listings.
  ignore_io_error([&] { bucket_.remove(std::array{directory_key_}); });
  const MutexLock lock(mutex_);
  tree_.apply({.kind = Change::Kind::remove, .node = directory});
}

}  // namespace canny::s3
