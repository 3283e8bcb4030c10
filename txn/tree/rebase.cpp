#include "txn/tree/rebase.hpp"

#include <unistd.h>

#include "txn/base/log.hpp"
#include "txn/tree/borrowed_block.hpp"
#include "txn/tree/file_reads.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

// Where scratch has no room, the open descriptor keeps the bytes alive, as it would in a direct run.
void bring_home(Model& model, TreeLock& lock, Scratch& scratch, Node& node) {
  for (Range& range : node.ranges().all()) {
    if (range.where == Where::both) {
      range.where = Where::local;
      node.content->assign(range);
    }
    if (range.where != Where::original && range.where != Where::staged) continue;
    std::vector<Range> parts;
    const auto file = file_behind(model, lock, node, range.where);
    {
      const Unlocked unlocked(lock);
      for (const Range& data : borrow(file, range)) {
        for (uint64_t at = data.offset; at < data.end(); at += 1 * mib) {
          Range& part = parts.emplace_back(data.clipped_to({at, 1 * mib}));
          std::string bytes(part.length, '\0');
          part.block->read(part.block_offset, bytes);
          if (BlockRef block = scratch.excess() == 0 ? scratch.store(bytes) : nullptr)
            part = {part, Where::local, block};
        }
      }
    }
    node.content->punch(range);
    for (Range& part : parts) node.content->assign(std::move(part));
  }
}

void remember_tail(Model& model, TreeLock& lock, Node& node) {
  std::string tail(node.attributes.size % page_size, '\0');
  read_node(model, lock, node, node.attributes.size - tail.size(), tail);
  node.extra().tail = std::move(tail);
}

bool was_published(const Node& node) {
  bool has_new_name = false;
  for (const Name* name = node.names; name != nullptr; name = name->next)
    has_new_name = has_new_name || !name->on_disk;
  return has_new_name || node.is_edited || !node.wanted_attributes().empty() ||
         node.attributes.links != node.seen->links;
}

void make_old(Node& node) {
  for (Name* name = node.names; name != nullptr; name = name->next) name->on_disk = !name->is_temp;
  node.origin = node.lasting_name();
  if (!node.seen) node.seen = std::make_unique<Attributes>(node.attributes);
  node.content.reset();
  if (node.folder && node.wanted.modified) node.folder->has_set_time = true;
  node.wanted = {};
  if (node.extras) node.extras->xattr_changes.clear();
  node.is_edited = false;
  node.was_overwritten = node.overwriters > 0;
  node.closed_as = 0;

  if (!node.folder || !node.folder->is_probed) return;
  Folder& folder = *node.folder;
  const uint32_t needed = S_IWUSR | S_IXUSR;
  if (node.attributes.uid == ::geteuid() && ::geteuid() != 0)
    folder.is_writable = (node.attributes.mode & needed) == needed;
  folder.sets_group = folder.sets_acl = !folder.is_writable;
}

void forget_staging(Node& node) {
  node.staging = {.moves = node.staging.moves + 2};
  if (!node.folder) return;
  Folder& folder = *node.folder;
  folder.gone.clear();
  folder.occupants.clear();
  folder.pens.clear();
  folder.staged_count = 0;
  folder.pen_of = nullptr;
  folder.needs_sync = folder.is_missing = false;
  folder.is_logged = folder.is_announced = node.id == root_node;
}

// What the target made of the job's file, if that is still the job's file: its inode, and its grain of time.
Attributes as_published(const Attributes& expected, Attributes found, bool was_written) {
  if (!expected.is_file()) return found;
  constexpr int64_t coarsest_grain = 2;
  const bool is_rounded = found.modified <= expected.modified &&
                          expected.modified.seconds - found.modified.seconds < coarsest_grain;
  // The time of a colleague's file cannot be set.
  if (!is_rounded && !(was_written && found.uid != ::geteuid())) found.modified = expected.modified;
  // After a merge of appends the file is longer than the job knows, and its next append merges too.
  found.size = expected.size;
  return found;
}

void look_again(Model& model, TreeLock& lock, const std::vector<std::pair<Node*, bool>>& published) {
  const Unlocked unlocked(lock);
  model.site.pool().for_each(published.size(), [&](size_t i) {
    Node& node = *published[i].first;
    TreeLock held = model.tree.lock();
    const bool was_written = published[i].second;
    // The view's time may differ from the one that an earlier checkpoint left on the target.
    Attributes expected = node.attributes;
    if (!was_written) expected.modified = node.seen->modified;
    *node.seen = expected;
    node.is_revalidated = node.is_revalidated || was_written;
    const auto stat = [](const Directory& parent, const std::string& name) {
      return parent.at(name).stat(Freshness::fresh);
    };
    try {
      persist(model.site.target(), [&] {
        *node.seen = as_published(expected, model.locator.at_origin(held, node, stat), was_written);
      });
    } catch (const IoError& error) {
      log::debug("{}", error.what());  // A later change to it will count as a conflict.
    }
  });
}

}  // namespace

void prepare_rebase(Model& model, TreeLock& lock, Scratch& scratch) {
  model.tree.for_each([&](Node& node) {
    if (!node.is_file() || node.is_direct) return;
    const bool is_held_unlinked =
        node.pins > 0 && node.attributes.links == 0 && (node.content || node.is_old() || node.staging.place);
    const bool is_in_use = node.opens > 0 || node.names != nullptr || is_held_unlinked;
    const Pinned pinned(model.tree, node);
    if (node.lasting_name() == nullptr && is_in_use) {
      bring_home(model, lock, scratch, node);
    } else if (!node.was_overwritten && node.staging.place && node.lasting_name() != nullptr) {
      remember_tail(model, lock, node);
    }
    if (node.extras) node.extras->original = node.extras->staged = nullptr;
  });
}

void rebase(Model& model, TreeLock& lock) {
  ChangeTree& tree = model.tree;
  tree.for_each([&](const Node& node) {
    if (node.is_old() && node.lasting_name() == nullptr && node.id != root_node) model.originals.disown(node);
  });
  std::vector<std::pair<Node*, bool>> published;  // and whether it was written
  tree.for_each([&](Node& node) {
    if (node.id == root_node || (node.is_direct && node.names != nullptr)) return;
    if (node.lasting_name() == nullptr) {
      node.origin = nullptr;
      node.is_edited = false;
      return;
    }
    if (was_published(node)) published.emplace_back(&node, node.is_edited || node.wanted.modified);
    make_old(node);
  });
  tree.for_each(forget_staging);
  tree.for_each([&](Node& node) {
    tree.recount(node);
    tree.release_if_dead(node);
  });
  model.locator.forget_all();
  look_again(model, lock, published);
}

}  // namespace canny
