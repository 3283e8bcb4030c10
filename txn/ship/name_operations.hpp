// The shipper's steps that change a name on the target. Each claims its place in the tree before it calls
// out, so that after a failure, which may have taken effect, the tree still knows where to look.
#pragma once

#include "txn/ship/manifest_writer.hpp"
#include "txn/ship/staging_journal.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

class NameOperations {
 public:
  // `wake` is told of the nodes that may have been waiting for a step.
  NameOperations(TreeContext& context, ManifestWriter& manifest_writer, std::function<void(Inode&)> wake)
      : context_(context), manifest_writer_(manifest_writer), wake_(std::move(wake)) {}

  // A regular file is returned open for writing.
  std::optional<File> create(TreeLock& lock, Inode& inode, const StagedLocation& place);
  // A file that the target cannot rename to its destination, as across a quota border, is copied there. For a
  // directory this throws EXDEV.
  void move(TreeLock& lock, Inode& inode, const StagedLocation& destination);
  void remove(TreeLock& lock, Inode& inode);

  // Makes the node, a nameless directory, under a full umask, and returns the permissions that it got.
  uint32_t probe_umask(TreeLock& lock, Inode& inode, const StagedLocation& place);

  // Nothing is at these places any more.
  void forget_place(Inode& inode);
  void forget_destination(Inode& inode);
  // Ends an undecided rename as if it had happened.
  void assume_moved(Inode& inode);

  // For a transaction that another process began, and may have taken further than its records say.
  void resume(StagingJournal& log) { step_log_ = &log; }

 private:
  void leave(Inode& inode, const StagedLocation& place);
  void note_change(Inode& directory);
  static void claim(Inode& inode, StagedLocation place);
  void log_step(const Inode& inode);
  void sync_if_logged(const Directory& directory) const;
  bool rename_or_copy(const Directory& from, const std::string& name, const Directory& to,
                      const std::string& new_name, bool is_directory, uint64_t least_size) const;

  TreeContext& context_;
  ManifestWriter& manifest_writer_;
  const std::function<void(Inode&)> wake_;
  StagingJournal* step_log_ = nullptr;
};

}  // namespace canny
