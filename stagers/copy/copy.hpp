// The stager of `canny cp`. doc/tools.md gives the rules that users see.
//
// The caller first calls plan_copy(), which checks the operands and chooses the target. It then begins a
// transaction on that target, calls CopyStager::add_changes() with a WorkspaceSink, and commits. For --move,
// it also calls add_source_removals() before the commit, and remove_sources() after it.
//
// add_changes() walks the source trees and adds each entry through a TreeBuilder. It reads no file data.
// Instead, it gives the Workspace a function that opens each source file (see OpenFile::fill_from), and the
// shipper later reads the data straight from the source.
#pragma once

#include <unistd.h>

#include <atomic>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "stagers/common/tree_builder.hpp"
#include "stagers/copy/plan.hpp"
#include "stagers/copy/scanner.hpp"
#include "stagers/copy/source.hpp"

namespace canny {

// The shipper opens the source files through this object, so the object must outlive the transaction.
class CopyStager : Immovable {
 public:
  // The umask applies to missing directories above the copies. If a source contains the scratch directory,
  // the copy leaves out canny's own files in it.
  CopyStager(CopyPlan plan, uint32_t umask, Path scratch, const std::atomic<bool>& cancel);

  // Adds all sources to the sink. Call it only once. If it throws, the caller must discard what was staged.
  void add_changes(EntrySink& sink);

  // Leaves out the hidden names of this transaction without a warning. A move may put them in a source.
  void ignore_names_of(std::string transaction) { scanner_.ignore_names_of(std::move(transaction)); }

  // Returns every source entry that add_changes() has read.
  [[nodiscard]] const SourceTree& sources() const { return sources_; }

 private:
  void copy_item(TreeBuilder& builder, const CopyItem& item, const ScannedEntry& found, InodeId destination);
  void copy_pending_directories(TreeBuilder& builder);
  void copy_entry(TreeBuilder& builder, const SourceEntry& source_entry, const ScannedEntry& found,
                  const TreeLocation& location);
  [[nodiscard]] EntrySpec entry_for(EntrySink& sink, const SourceEntry& source_entry,
                                    const ScannedEntry& found, InodeId directory) const;

  CopyPlan plan_;
  uint32_t umask_;
  SourceScanner scanner_;
  const std::atomic<bool>& cancel_;
  uint32_t user_ = ::geteuid();
  // The items are scanned before the transaction begins, because its manifest may change their times.
  std::vector<ScannedEntry> scanned_items_;
  SourceTree sources_;
  // The source directories whose children have not been copied yet, each with its copy.
  std::vector<std::pair<const SourceEntry*, InodeId>> pending_directories_;
  // The copy of each source file that has several hard links. The key is the device and the inode number.
  std::map<std::pair<uint64_t, uint64_t>, InodeId> hard_link_copies_;
};

}  // namespace canny
