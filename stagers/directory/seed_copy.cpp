#include "stagers/directory/seed_copy.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <unordered_map>
#include <utility>

#include "stagers/directory/attribute_feed.hpp"
#include "stagers/directory/copy_attributes.hpp"
#include "txn/base/acl.hpp"
#include "txn/exec/retry.hpp"

namespace canny::directory {
namespace {

// Leaves a hole for each page of zeros.
void write_sparsely(const File& file, uint64_t offset, std::span<const char> bytes) {
  const auto is_hole = [&](size_t at) {
    return is_all_zero(bytes.subspan(at, std::min(page_size, bytes.size() - at)));
  };
  for (size_t start = 0, end = 0; start < bytes.size(); start = end + page_size) {
    for (end = start; end < bytes.size() && !is_hole(end);) end += page_size;
    file.write(offset + start, {&bytes[start], std::min(end, bytes.size()) - start});
  }
}

class Copier {
 public:
  Copier(Workspace& workspace, OpenTarget& target, SeedListing& listing, const DirectoryRef& directory,
         Place place, SeedProgress& progress)
      : workspace_(workspace),
        target_(target),
        listing_(listing),
        entries_(listing.entries),
        place_(place),
        progress_(progress),
        cache_(0, directory),
        inherits_acl_(directory->metadata().xattr(acl::default_key).has_value()),
        inherits_nfs4_acl_(acl::is_inheritable(directory->metadata().xattr(acl::nfs4_key).value_or(""))),
        copies_(entries_.size()),
        first_names_(entries_.size()) {}

  std::vector<CopiedEntry> run() {
    std::unordered_map<InodeId, size_t> linked;
    for (size_t i = 1; i < entries_.size(); ++i) {
      const ListedEntry& entry = entries_[i];
      const bool has_links = !entry.is_log && !is_directory(i) && entry.attributes.links > 1;
      first_names_[i] = has_links ? linked.try_emplace(entry.id, i).first->second : i;
    }
    const std::vector<size_t>& ends = listing_.level_ends;
    for (size_t level = 1; level < ends.size(); ++level)
      for_each(ends[level - 1], ends[level], [&](size_t i) {
        if (is_directory(i)) make_directory(i);
      });
    for_each(1, entries_.size(), [&](size_t i) {
      if (!is_directory(i) && first_names_[i] == i) make_other(i);
    });
    for_each(1, entries_.size(), [&](size_t i) {
      if (first_names_[i] != i) make_link(i);
    });
    // A directory gets its mode and its times only when its entries are complete.
    for (size_t level = ends.size() - 1; level > 0; --level)
      for_each(ends[level - 1], ends[level], [&](size_t i) { finish(i); });
    return std::move(copies_);
  }

 private:
  [[nodiscard]] bool is_directory(size_t index) const { return entries_[index].attributes.is_directory(); }

  void for_each(size_t begin, size_t end, const std::function<void(size_t)>& step) {
    target_.pool().for_each(end - begin, [&](size_t i) {
      if (target_.options().cancelled()) throw Cancelled();
      try {
        retry_transient(target_.options(), [&] { step(begin + i); });
      } catch (const IoError& error) {
        if (error.code() == ENOENT || error.code() == ENODATA) throw changed_meanwhile(entries_[begin + i]);
        throw error.restated("copy in", entries_[begin + i].path);
      }
    });
  }

  DirectoryRef parent_of(size_t index) {
    return cache_.open(
        entries_[index].parent, [&](size_t each) { return entries_[each].parent; },
        [&](const Directory& above, size_t each) {
          return std::optional(above.open_directory(entries_[each].name));
        });
  }

  void note_made(size_t index) {
    copies_[index].attributes.mode = entries_[index].attributes.type();
    if (first_names_[index] == index && !copies_[index].seeded)
      copies_[index].seeded = std::make_unique<SeededEntry>();
    ++progress_.entries;
  }

  void give_attributes(size_t index, const MetadataHandle& copy) {
    const ListedEntry& entry = entries_[index];
    SeededEntry& seeded = *copies_[index].seeded;
    const Xattrs xattrs = entry.attributes.is_symlink() ? Xattrs() : xattrs_in(workspace_, entry.id);
    const Likeness likeness = copy_attributes(entry, xattrs, copy, place_, inherits_acl_);
    seeded.is_foreign = likeness == Likeness::other_owner;
    seeded.has_foreign_group = likeness == Likeness::other_group;
    seeded.is_replaceable = likeness == Likeness::same && entry.attributes.uid == ::geteuid() &&
                            entry.attributes.links == 1 &&
                            (entry.parent == 0 || (entries_[entry.parent].access & W_OK) != 0);
  }

  void make_directory(size_t index) {
    parent_of(index)->make_directory(entries_[index].name, S_IRWXU);
    note_made(index);
  }

  void make_other(size_t index) {
    ListedEntry& entry = entries_[index];
    const DirectoryRef parent = parent_of(index);
    if (entry.is_log) return;
    if (entry.attributes.is_file()) {
      if (const std::optional<OpenFile> original = open_original(entry)) copy_file(index, *original, *parent);
    } else if (entry.attributes.is_symlink()) {
      const std::string text = workspace_.read_link(entry.id);
      parent->make_symlink(entry.name, text);
      note_made(index);
      copies_[index].seeded->hashes = {hash_of(text)};
      give_attributes(index, parent->at(entry.name));
    } else {
      parent->make_special(entry.name, entry.attributes.type() | S_IRUSR | S_IWUSR, entry.attributes.device);
      note_made(index);
      give_attributes(index, parent->at(entry.name));
    }
  }

  // The open makes the workspace look at the file afresh. If the listing was out of date, the file gets
  // another id. Returns nothing if the file no longer exists.
  std::optional<OpenFile> open_original(ListedEntry& entry) {
    constexpr int max_retries = 3;
    for (int tries_left = max_retries;; --tries_left) {
      try {
        OpenFile file = workspace_.open(entry.id, Access::read);
        entry.attributes = workspace_.stat(entry.id).attributes;
        return file;
      } catch (const IoError& error) {
        if (error.code() != ESTALE) throw;
        if (tries_left == 0) throw changed_meanwhile(entry);
      }
      const std::optional<InodeInfo> now = workspace_.lookup(entries_[entry.parent].id, entry.name);
      if (!now) return std::nullopt;
      if (!now->attributes.is_file()) throw changed_meanwhile(entry);
      entry.id = now->id;
    }
  }

  void copy_file(size_t index, const OpenFile& original, const Directory& parent) {
    const ListedEntry& entry = entries_[index];
    const uint64_t size = entry.attributes.size;
    if (copies_[index].seeded) parent.unlink(entry.name);  // An earlier try has failed.
    note_made(index);
    File copy = parent.open_file(entry.name, O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
    // An inherited NFSv4 ACL may override that mode, and must not expose the bytes.
    if (inherits_nfs4_acl_) give_attributes(index, copy.metadata());
    std::vector<uint64_t>& hashes = copies_[index].seeded->hashes;
    hashes.assign(chunk_count(size), 0);
    const bool is_sparse = entry.attributes.blocks * S_BLKSIZE < size;
    const auto in_parallel = [&](size_t count, const auto& task) { target_.pool().for_each(count, task); };
    for_each_chunk(size, in_parallel, [&](uint64_t chunk, uint64_t offset, std::span<char> buffer) {
      if (target_.options().cancelled()) throw Cancelled();
      progress_.bytes += buffer.size();
      if (is_sparse && original.seek(offset, SEEK_DATA).value_or(size) >= offset + buffer.size()) return;
      if (original.read(offset, buffer) != buffer.size()) throw changed_meanwhile(entry);
      hashes[chunk] = hash_of(buffer);
      if (is_sparse) {
        write_sparsely(copy, offset, buffer);
      } else {
        copy.write(offset, {buffer.data(), buffer.size()});
      }
    });
    if (is_sparse) copy.truncate(size);
    if (place_ == Place::target) {
      // A client that sends its writes later would move the mtime again.
      copy.sync();
      // A task on this node must not read these pages in place of what a task on another node has written.
      copy.drop_cache({0, size});
    }
    give_attributes(index, copy.metadata());
    copy.close();
  }

  void make_link(size_t index) {
    ListedEntry& entry = entries_[index];
    const size_t first = first_names_[index];
    const std::optional<InodeInfo> now = workspace_.lookup(entries_[entry.parent].id, entry.name);
    if (!now) return;
    if (now->id != entries_[first].id || !copies_[first].seeded) throw changed_meanwhile(entry);
    entry.id = now->id;
    if (!parent_of(first)->link(entries_[first].name, *parent_of(index), entry.name))
      throw entry_refusal(entry, "is a hard link, and the job's directory cannot have those");
    note_made(index);
  }

  void finish(size_t index) {
    CopiedEntry& copy = copies_[index];
    if (copy.attributes.mode == 0) return;
    const DirectoryRef parent = parent_of(index);
    const MetadataHandle metadata = parent->at(entries_[index].name);
    if (is_directory(index)) give_attributes(index, metadata);
    copy.attributes = metadata.stat(Freshness::fresh);
    if (!copy.seeded) return;
    copy.seeded->attributes = copy.attributes;
    copy.seeded->copied_at = copy.attributes.changed;
    copy.seeded->size = copy.attributes.size;
    copy.seeded->generation = generation_of(parent->open_file(entries_[index].name, O_PATH));
    if (!copy.attributes.is_symlink())
      copy.seeded->xattrs = read_job_xattrs(metadata, copy.attributes.mode, place_);
  }

  Workspace& workspace_;
  OpenTarget& target_;
  const SeedListing& listing_;
  std::vector<ListedEntry>& entries_;
  const Place place_;
  SeedProgress& progress_;
  DirectoryCache cache_;
  const bool inherits_acl_;
  const bool inherits_nfs4_acl_;
  // Each task changes only the elements of its own entry.
  std::vector<CopiedEntry> copies_;
  std::vector<size_t> first_names_;
};

}  // namespace

std::vector<CopiedEntry> copy_seed(Workspace& workspace, OpenTarget& target, SeedListing& listing,
                                   const DirectoryRef& directory, Place place, SeedProgress& progress) {
  return Copier(workspace, target, listing, directory, place, progress).run();
}

}  // namespace canny::directory
