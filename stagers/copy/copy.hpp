// Stages copies of trees. See doc/tools.md for the rules.
#pragma once

#include <atomic>
#include <map>
#include <utility>
#include <vector>

#include "stagers/common/placer.hpp"
#include "stagers/copy/plan.hpp"
#include "stagers/copy/source.hpp"
#include "txn/exec/worker_pool.hpp"

namespace canny {

// The shipper reads the files in place through this object, which must therefore outlive the transaction.
class Copy : Immovable {
 public:
  // The umask is for the missing directories above the copies. A source may hold the scratch directory, and
  // canny's own files there are left out.
  Copy(CopyPlan plan, uint32_t umask, Path scratch, const std::atomic<bool>& cancel);

  // Call it once. After an exception, what was staged must be discarded.
  void stage(Sink& sink);

  [[nodiscard]] const SourceTree& sources() const { return sources_; }

 private:
  // A source entry that has been looked at but not yet copied.
  struct Found {
    const SourceEntry& entry;
    const Attributes& attributes;
    const Descriptor& directory;  // in which it has that name
    const std::string& name;
  };

  void copy_item(Placer& placer, const CopyItem& item, InodeId destination);
  void copy_children(Placer& placer, const SourceEntry& directory, InodeId copy);
  void copy_entry(Placer& placer, const Found& found, const Place& place);
  [[nodiscard]] NewEntry entry_for(Sink& sink, const Found& found, InodeId directory) const;

  CopyPlan plan_;
  uint32_t umask_;
  Path scratch_;
  const std::atomic<bool>& cancel_;
  uint32_t user_ = ::geteuid();
  SourceTree sources_;
  std::vector<std::pair<const SourceEntry*, InodeId>> unlisted_;  // directories, and their copies
  std::map<std::pair<uint64_t, uint64_t>, InodeId> linked_;       // by device and inode
  WorkerPool pool_{16};                                           // for looking at sources on a network
};

}  // namespace canny
