#include "stagers/copy/move.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>
#include <optional>
#include <set>
#include <utility>

#include "stagers/common/file_queries.hpp"
#include "stagers/common/paths.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"

namespace canny {
namespace {

// An open source directory. If the directory is read-only and the user may change its mode, it is writable
// until this object is destroyed.
class OpenedDirectory : Immovable {
 public:
  explicit OpenedDirectory(const SourceEntry& entry) : entry_(entry), opened_(entry.open()) {
    const Attributes attributes = stat_at(opened_, "", entry.name());
    if ((attributes.mode & S_IWUSR) == 0 &&
        ::fchmod(opened_.get(), attributes.permissions() | S_IWUSR) == 0) {
      original_mode_ = attributes.permissions();
    }
  }
  ~OpenedDirectory() {
    if (original_mode_) ::fchmod(opened_.get(), *original_mode_);
  }

  [[nodiscard]] const SourceEntry* entry() const { return &entry_; }
  [[nodiscard]] const Descriptor& descriptor() const { return opened_; }

 private:
  const SourceEntry& entry_;
  Descriptor opened_;
  std::optional<uint32_t> original_mode_;
};

// Removes source entries, children before their parents, and collects the entries that it has to leave.
class SourceRemover {
 public:
  void remove(const SourceEntry& entry) {
    if (directories_to_keep_.contains(&entry)) {
      keep_parent_of(entry);
      return;
    }
    try {
      if (entry.parent() == nullptr) {
        remove_operand(entry);
      } else {
        if (!directory_ || directory_->entry() != entry.parent()) directory_.emplace(*entry.parent());
        remove_from(directory_->descriptor(), entry.name(), entry);
      }
    } catch (const IoError& error) {
      if (error.code() != ENOENT) report(entry, describe_errno(error.code()));
    }
  }

  void report(const SourceEntry& entry, std::string reason) {
    leftovers_.push_back({entry.path(), std::move(reason)});
    keep_parent_of(entry);
  }

  std::vector<Problem> take_leftovers() { return std::move(leftovers_); }

 private:
  // The parent of an entry that stays must stay too, and needs no report of its own.
  void keep_parent_of(const SourceEntry& entry) { directories_to_keep_.insert(entry.parent()); }

  void remove_operand(const SourceEntry& entry) {
    if (!is_path_component(last_component(entry.name()))) return;
    remove_from(open_start_directory(entry.name()), entry.name(), entry);
  }

  void remove_from(const Descriptor& directory, const std::string& name, const SourceEntry& entry) {
    if (!entry.is_unchanged(stat_at(directory, name, name))) {
      report(entry, "it changed after it was copied");
      return;
    }
    if (::unlinkat(directory.get(), name.c_str(), entry.is_directory() ? AT_REMOVEDIR : 0) == 0) return;
    if (errno != ENOTEMPTY) throw IoError(errno, "remove", name);
    report(entry, "it holds entries that were not copied");
  }

  std::optional<OpenedDirectory> directory_;  // The parent of the latest entry stays open for its siblings.
  std::set<const SourceEntry*> directories_to_keep_;
  std::vector<Problem> leftovers_;
};

}  // namespace

std::vector<Problem> remove_sources(const SourceTree& sources, const std::atomic<bool>& cancel) {
  SourceRemover remover;
  for (const SourceEntry& entry : boost::adaptors::reverse(sources)) {
    if (!cancel) {
      remover.remove(entry);
    } else if (entry.parent() == nullptr) {
      remover.report(entry, "interrupted");
    }
  }
  return remover.take_leftovers();
}

}  // namespace canny
