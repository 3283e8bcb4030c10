#include "stagers/copy/move.hpp"

#include <fcntl.h>

#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>
#include <set>
#include <utility>

#include "stagers/common/listing.hpp"
#include "stagers/common/paths.hpp"
#include "txn/base/names.hpp"

namespace canny {
namespace {

// A source directory, open, and writable for as long as this lives if its owner can make it so.
class OpenedDirectory : Immovable {
 public:
  explicit OpenedDirectory(const SourceEntry& entry) : entry_(entry), opened_(entry.open()) {
    const Attributes attributes = attributes_of(opened_, "", entry.name());
    if ((attributes.mode & S_IWUSR) == 0 &&
        ::fchmod(opened_.get(), attributes.permissions() | S_IWUSR) == 0) {
      locked_mode_ = attributes.permissions();
    }
  }
  ~OpenedDirectory() {
    if (locked_mode_) ::fchmod(opened_.get(), *locked_mode_);
  }

  [[nodiscard]] const SourceEntry* entry() const { return &entry_; }
  [[nodiscard]] const Descriptor& descriptor() const { return opened_; }

 private:
  const SourceEntry& entry_;
  Descriptor opened_;
  std::optional<uint32_t> locked_mode_;
};

class Remover {
 public:
  void remove(const SourceEntry& entry) {
    if (holds_leftover_.contains(&entry)) return keep(entry);
    try {
      if (entry.parent() == nullptr) return remove_operand(entry);
      if (!directory_ || directory_->entry() != entry.parent()) directory_.emplace(*entry.parent());
      remove_from(directory_->descriptor(), entry.name(), entry);
    } catch (const IoError& error) {
      if (error.code() != ENOENT) report(entry, describe_errno(error.code()));
    }
  }

  void report(const SourceEntry& entry, std::string reason) {
    leftovers_.push_back({entry.path(), std::move(reason)});
    keep(entry);
  }

  std::vector<Problem> take_leftovers() { return std::move(leftovers_); }

 private:
  void keep(const SourceEntry& entry) { holds_leftover_.insert(entry.parent()); }

  void remove_operand(const SourceEntry& entry) {
    if (!is_plain_name(last_component(entry.name()))) return;
    remove_from(start_of(entry.name()), entry.name(), entry);
  }

  void remove_from(const Descriptor& directory, const std::string& name, const SourceEntry& entry) {
    if (!entry.is_unchanged(attributes_of(directory, name, name))) {
      return report(entry, "it changed after it was copied");
    }
    if (::unlinkat(directory.get(), name.c_str(), entry.is_directory() ? AT_REMOVEDIR : 0) == 0) return;
    if (errno == ENOTEMPTY) return report(entry, "it holds entries that were not copied");
    throw IoError(errno, "remove", name);
  }

  std::optional<OpenedDirectory> directory_;
  std::set<const SourceEntry*> holds_leftover_;
  std::vector<Problem> leftovers_;
};

}  // namespace

std::vector<Problem> remove_sources(const SourceTree& sources, const std::atomic<bool>& cancel) {
  Remover remover;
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
