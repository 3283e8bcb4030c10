#include "stagers/directory/seed_listing.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <unordered_set>
#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/id_map.hpp"
#include "txn/exec/retry.hpp"

namespace canny::directory {
namespace {

using Cause = SeedRefusal::Cause;

std::string path_below(const ListedEntry& directory, const std::string& name) {
  return directory.path.empty() ? name : directory.path + '/' + name;
}

bool is_readable(const ListedEntry& entry) {
  const uint32_t needed = entry.attributes.is_directory() ? R_OK | X_OK
                          : entry.attributes.is_file()    ? R_OK
                                                          : 0;
  return (entry.access & needed) == needed;
}

// Calls `visit` with the index of each regular file to copy. Of several names, it gives only the first.
void for_each_file(const SeedListing& listing, const std::function<void(size_t)>& visit) {
  std::unordered_set<InodeId> linked;
  for (size_t i = 0; i < listing.entries.size(); ++i) {
    const ListedEntry& entry = listing.entries[i];
    if (!entry.is_log && entry.attributes.is_file() &&
        (entry.attributes.links == 1 || linked.insert(entry.id).second))
      visit(i);
  }
}

class Lister {
 public:
  Lister(Workspace& workspace, OpenTarget& target, const SeedOptions& options)
      : workspace_(workspace), target_(target), options_(options) {}

  SeedListing run(uint64_t space) {
    listing_.entries.push_back({.id = root_inode, .attributes = workspace_.stat(root_inode).attributes});
    for (size_t begin = 0; begin < listing_.entries.size(); begin = listing_.level_ends.back()) {
      listing_.level_ends.push_back(listing_.entries.size());
      list_level(begin, listing_.entries.size());
    }
    uint64_t needed = 0;
    for_each_file(listing_, [&](size_t i) {
      const Attributes& file = listing_.entries[i].attributes;
      // The minimum keeps the sum from overflowing.
      listing_.bytes += std::min(file.size, tuning::max_seed_bytes + 1);
      needed += std::min(file.size, file.blocks * S_BLKSIZE);
    });
    if (needed > space && space < tuning::max_seed_bytes)
      throw size_refusal(listing_, Cause::no_space, space);
    if (listing_.bytes > tuning::max_seed_bytes)
      throw size_refusal(listing_, Cause::too_many_bytes, tuning::max_seed_bytes);
    target_.pool().for_each(listing_.entries.size() - 1, [&](size_t i) {
      if (!listing_.entries[i + 1].attributes.is_directory()) check(listing_.entries[i + 1]);
    });
    return std::move(listing_);
  }

 private:
  void list_level(size_t begin, size_t end) {
    std::vector<std::vector<ListedEntry>> children(end - begin);
    std::vector<uint64_t> counts(end - begin);
    target_.pool().for_each(children.size(), [&](size_t i) {
      ListedEntry& entry = listing_.entries[begin + i];
      if (!entry.attributes.is_directory() || is_over_limit()) return;
      if (begin > 0) check(entry);
      counts[i] = count_if_large(entry);
      if (counts[i] <= tuning::max_seed_entries && !ignore_missing([&] { children[i] = list(begin + i); }))
        throw changed_meanwhile(entry);
      count_ += std::max<uint64_t>(counts[i], children[i].size());
    });
    for (size_t i = 0; i < children.size(); ++i) {
      if (counts[i] > tuning::max_seed_entries) {
        std::vector<SeedRefusal::Entry> named;
        if (begin > 0) named.push_back({listing_.entries[begin + i].path, counts[i]});
        throw SeedRefusal(Cause::too_many_entries, "too many entries", std::move(named),
                          tuning::max_seed_entries);
      }
      std::ranges::move(children[i], std::back_inserter(listing_.entries));
    }
    if (is_over_limit()) throw size_refusal(listing_, Cause::too_many_entries, tuning::max_seed_entries);
  }

  [[nodiscard]] bool is_over_limit() const { return count_ > tuning::max_seed_entries; }

  // The workspace's listing stats every entry, and could take very long.
  [[nodiscard]] uint64_t count_if_large(const ListedEntry& entry) const {
    if (entry.attributes.size < tuning::large_seed_directory_size) return 0;
    uint64_t count = 0;
    retry_transient(target_.options(), [&] {
      const Directory directory = target_.root().open_directory(entry.path.empty() ? "." : entry.path);
      count = static_cast<uint64_t>(std::ranges::count_if(
          directory.list(), [](const DirectoryItem& item) { return !is_hidden_name(item.name); }));
    });
    return count;
  }

  std::vector<ListedEntry> list(size_t index) {
    ListedEntry& directory = listing_.entries[index];
    workspace_.prepare_for_changes(directory.id);
    directory.attributes = workspace_.stat(directory.id).attributes;
    std::vector<ListedEntry> children;
    for (NamedInode& found : workspace_.list(directory.id)) {
      std::string path = path_below(directory, found.name);
      if (options_.inputs.contains(path)) continue;
      const bool is_log =
          found.inode.attributes.is_file() &&
          (options_.logs.contains(path) || is_linkable_direct_file(directory, found.inode, path));
      children.push_back(
          {index, std::move(found.name), std::move(path), is_log, found.inode.id, found.inode.attributes});
    }
    return children;
  }

  // Linux lets a user link only a file that is theirs, or that they may read and write.
  [[nodiscard]] bool is_linkable_direct_file(const ListedEntry& directory, const InodeInfo& file,
                                             const std::string& path) const {
    if (!options_.is_direct || !options_.is_direct(path)) return false;
    if (directory.id != root_inode && (directory.access & W_OK) == 0) return false;
    return is_own(file.attributes) || (workspace_.granted_access(file.id) & (R_OK | W_OK)) == (R_OK | W_OK);
  }

  // Sets the entry's `access`, and throws if its copy could not behave as the original does.
  void check(ListedEntry& entry) const {
    if (target_.options().cancelled()) throw Cancelled();
    if (entry.is_log) return;
    const Attributes& attributes = entry.attributes;
    const Attributes& parent = listing_.entries[entry.parent].attributes;
    const bool is_root = ::geteuid() == 0;
    entry.access = is_own(attributes) && !is_root ? (attributes.mode & S_IRWXU) >> 6U
                                                  : workspace_.granted_access(entry.id);
    const auto require = [&](bool condition, const char* problem) {
      if (!condition) throw entry_refusal(entry, problem);
    };
    if (options_.mounts.contains(entry.path) ||
        (attributes.is_directory() && attributes.device != parent.device)) {
      SeedRefusal refusal = entry_refusal(entry, "is a mount point, or is on another file system");
      refusal.entries.front().is_closed_mount = !attributes.is_directory() || (entry.access & W_OK) == 0;
      throw SeedRefusal(refusal);
    }
    require(is_root || !(S_ISCHR(attributes.mode) || S_ISBLK(attributes.mode)), "is a device");
    // The copies are all this user's, so the job could remove them.
    require(is_root || (parent.mode & S_ISVTX) == 0 || is_own(parent) || is_own(attributes),
            "is another user's entry in another user's sticky directory");
    // An entry that somebody has just removed grants nothing.
    require(is_readable(entry) || !exists(entry), "is not readable for you");
  }

  [[nodiscard]] bool exists(const ListedEntry& entry) const { return target_.root().at(entry.path).exists(); }

  Workspace& workspace_;
  OpenTarget& target_;
  const SeedOptions& options_;
  SeedListing listing_;
  std::atomic<uint64_t> count_ = 0;
};

}  // namespace

bool SeedListing::is_empty() const {
  return std::all_of(entries.begin() + 1, entries.end(),
                     [](const ListedEntry& entry) { return entry.is_log; });
}

Timestamp SeedListing::oldest_mtime() const {
  Timestamp oldest = Timestamp::now();
  for (size_t i = 1; i < entries.size(); ++i) {
    if (!entries[i].is_log) oldest = std::min(oldest, entries[i].attributes.modified);
  }
  return oldest;
}

SeedListing list_seed(Workspace& workspace, OpenTarget& target, const SeedOptions& options, uint64_t space) {
  return Lister(workspace, target, options).run(space);
}

SeedRefusal entry_refusal(const ListedEntry& entry, const std::string& problem) {
  return {Cause::entry,
          problem,
          {{.path = entry.path, .type = entry.attributes.type(), .is_readable = is_readable(entry)}}};
}

SeedRefusal size_refusal(const SeedListing& listing, Cause cause, uint64_t limit) {
  const std::vector<ListedEntry>& entries = listing.entries;
  std::vector<SeedRefusal::Entry> totals(entries.size());
  for_each_file(listing, [&](size_t i) { totals[i].bytes = entries[i].attributes.size; });
  std::vector<SeedRefusal::Entry> tops;
  for (size_t i = entries.size() - 1; i > 0; --i) {
    totals[entries[i].parent].entries += ++totals[i].entries;
    totals[entries[i].parent].bytes += totals[i].bytes;
    const bool can_be_input = entries[i].attributes.is_file() || entries[i].attributes.is_directory();
    if (entries[i].parent == 0 && !entries[i].is_log && can_be_input)
      tops.push_back({entries[i].path, totals[i].entries, totals[i].bytes});
  }
  const auto weight = [&](const SeedRefusal::Entry& entry) {
    return cause == Cause::too_many_entries ? entry.entries : entry.bytes;
  };
  std::ranges::reverse(tops);
  std::ranges::stable_sort(tops, std::greater(), weight);
  return {cause, "the target is too large to copy in", std::move(tops), limit};
}

Error changed_meanwhile(const ListedEntry& entry) {
  return {ErrorKind::busy, "somebody changed " + escape(entry.path) + " while canny copied it in",
          "run the job again"};
}

}  // namespace canny::directory
