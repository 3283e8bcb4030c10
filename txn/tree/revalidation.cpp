#include "txn/tree/revalidation.hpp"

#include <fcntl.h>

#include "txn/work/retry.hpp"

namespace canny {
namespace {

// An open file keeps the size that it has, and what another node has staged changes only through this job.
bool follows_target(const Node& node) {
  return node.is_old() && node.is_file() && node.names != nullptr && !node.is_edited && node.opens == 0 &&
         !(node.extras && node.extras->lies_at);
}

bool is_untouched(const Node& node) {
  for (const Name* name = node.names; name != nullptr; name = name->next) {
    if (!name->on_disk) return false;
  }
  return node.wanted_attributes().empty() && node.attributes.links == node.seen->links;
}

std::optional<Attributes> forced_stat(Model& model, TreeLock& lock, const Node& node) {
  std::optional<Attributes> now;
  unless_gone([&] {
    model.locator.at_origin(lock, node, [&](const Directory& parent, const std::string& name) {
      persist_unless_stale(model.site.target(), [&] { now = parent.at(name).find(Freshness::fresh); });
    });
  });
  return now;
}

bool was_only_cached(const ChangeTree& tree, const Node& node, const std::optional<Attributes>& now) {
  return !node.is_revalidated && now && now->inode == node.seen->inode && now->changed < tree.started;
}

bool has_same_bytes(const Attributes& one, const Attributes& other) {
  return one.inode == other.inode && one.size == other.size && one.modified == other.modified;
}

// What the job has set itself stays.
void take_attributes(Node& node, const Attributes& now) {
  Attributes& shown = node.attributes;
  shown.size = now.size;
  shown.blocks = now.blocks;
  shown.links = std::max(shown.links + now.links, node.seen->links + 1) - node.seen->links;
  if (!node.wanted.modified) shown.modified = now.modified;
  if (!node.wanted.permissions) shown.mode = now.mode;
  if (!node.wanted.uid) shown.uid = now.uid;
  if (!node.wanted.gid) shown.gid = now.gid;
  *node.seen = now;
}

// Returns true if the kernel must look the file up again.
bool compare(Model& model, Node& node, Access access, const std::optional<Attributes>& now) {
  const bool is_same = now && has_same_bytes(*now, *node.seen);
  const bool was_cached = was_only_cached(model.tree, node, now);
  const bool is_first_look = !std::exchange(node.is_revalidated, true);
  // A file that never stops growing is taken as it was at the second look.
  const bool is_second_look = std::exchange(node.was_refreshed, false);
  if (was_cached) {
    take_attributes(node, *now);
    if (is_same) return false;
    node.was_refreshed = true;
    model.tree.renumber(node);
    return true;
  }
  // The commit merges appends. It reports a change to a file that the job has renamed or given attributes.
  const bool merges = access == Access::append && !is_first_look && now && now->inode == node.seen->inode &&
                      now->size > node.seen->size;
  if (is_same || merges || (now && is_second_look) || !is_untouched(node)) return false;
  // An open for writing does not show the job what somebody has just written, so overwriting that stays a
  // conflict.
  std::shared_ptr<const Attributes> first_seen;
  if (access != Access::read) first_seen = std::make_shared<Attributes>(node.version_known_to_job());
  model.originals.refresh(node, first_seen);
  return true;
}

}  // namespace

void revalidate_file(Model& model, TreeLock& lock, Node& node, Access access) {
  if (!follows_target(node)) return;
  const NodeId id = node.id;
  std::shared_ptr<const File> file;
  std::optional<Attributes> now;
  if (access == Access::read) {
    // The open makes the client revalidate, and the reads need it anyway.
    unless_gone([&] {
      file = std::make_shared<File>(model.locator.open_original(lock, node, O_RDONLY));
      const Unlocked unlocked(lock);
      now = file->inode().stat();
    });
  } else {
    now = forced_stat(model, lock, node);
  }
  if (node.id != id || (follows_target(node) && compare(model, node, access, now))) {
    (Unlocked(lock), file.reset());
    throw IoError(ESTALE, "open", ChangeTree::path_of(node));
  }
  if (!file) return;
  if (!node.extra().original) node.extra().original = std::move(file);
  if (!node.is_edited) node.extra().first_seen.reset();
}

void correct_cached_attributes(Model& model, TreeLock& lock, Node& node) {
  if (!follows_target(node) || node.is_revalidated) return;
  const std::optional<Attributes> now = forced_stat(model, lock, node);
  if (!follows_target(node) || !was_only_cached(model.tree, node, now)) return;
  take_attributes(node, *now);
  node.is_revalidated = true;
}

}  // namespace canny
