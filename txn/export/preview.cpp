#include "txn/export/preview.hpp"

#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <deque>

#include "txn/api/tuning.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

// Returns an empty path for the target itself.
Path path_in(const ReadableBranch& branch, const Path& path) {
  return path == branch.path() ? Path() : path.lexically_relative(branch.path());
}

}  // namespace

Preview::Preview(const TransactionOutput& output) {
  for (const ReadableBranch& branch : output.branches()) {
    Overlay& overlay = overlays_.emplace_back();
    overlay.branch = &branch;
    for (const VacatedName& name : branch.output->vacated) overlay.vacated.insert(name.old_path);
    const std::vector<PendingEntry>& entries = branch.output->entries;
    for (size_t i = 0; i < entries.size(); ++i) {
      if (entries[i].patched_inode != 0) overlay.patches[entries[i].patched_inode] = i;
    }
  }
}

std::optional<size_t> Preview::Overlay::index_of(const std::string& path) const {
  const std::vector<PendingEntry>& entries = branch->output->entries;
  const auto found = std::ranges::lower_bound(entries, path, {}, &PendingEntry::path);
  if (found == entries.end() || found->path != path) return std::nullopt;
  return found - entries.begin();
}

std::optional<ExportItem> Preview::Overlay::find_old(const Path& old_path) const {
  if (branch->presence == TargetPresence::deleted) return std::nullopt;
  DirectoryRef parent = branch->target->root_ref();
  for (const Path& name : old_path.parent_path()) {
    std::optional<Directory> next = parent->find_directory(name.native());
    if (!next) return std::nullopt;
    parent = std::make_shared<const Directory>(std::move(*next));
  }
  const std::string name = old_path.empty() ? "." : old_path.filename().native();
  const std::optional<Attributes> found = parent->at(name).find(Freshness::fresh);
  if (!found) return std::nullopt;
  ExportItem item{.path = old_path.native(), .attributes = *found};
  if (found->is_symlink()) item.link_text = parent->read_link(name).value_or("");
  item.read = [parent, name, size = found->size](const DataSink& sink) {
    read_file_data(parent->open_file(name, O_RDONLY), {0, size}, sink);
  };
  return item;
}

Path Preview::Overlay::old_path_of(const Path& path) const {
  Path reached;
  Path old_path;
  for (const Path& name : path.parent_path()) {
    reached /= name;
    old_path /= name;
    const std::optional<size_t> index = index_of(reached.native());
    if (index && !branch->output->entries[*index].source.empty())
      old_path = branch->output->entries[*index].source;
  }
  return old_path / path.filename();
}

PreviewEntry Preview::Overlay::find(const Path& path) const {
  using State = PreviewEntry::State;
  BranchOutput& output = *branch->output;
  const auto output_at = [&](size_t index) -> PreviewEntry {
    std::optional<ExportItem> item = output.item(index);
    return {item ? State::output : State::unshipped, std::move(item)};
  };
  Path reached;
  Path old_path;
  bool is_vacated = false;  // The old entry at `old_path`, or one above it, loses its name.
  std::optional<size_t> index;
  for (const Path& name : path) {
    reached /= name;
    old_path /= name;
    is_vacated |= vacated.contains(old_path.native());
    index = index_of(reached.native());
    if (!index || output.entries[*index].source.empty()) continue;
    old_path = output.entries[*index].source;
    is_vacated = false;
  }
  if (index && output.entries[*index].has_data) return output_at(*index);
  std::optional<ExportItem> old = find_old(old_path);
  if (!old) return {State::missing};
  if (is_vacated && !index) return {State::removed};
  // The job may have patched the file through another hard link.
  const auto patch = patches.find(old->attributes.inode_number);
  if (patch != patches.end() && old->attributes.is_file() && old->attributes.links > 1)
    return output_at(patch->second);
  if (index && old->attributes.type() == (output.entries[*index].mode & S_IFMT))
    old->attributes.mode = output.entries[*index].mode;
  return {State::old, std::move(old)};
}

void Preview::Overlay::add_changes(std::vector<PreviewChange>& changes) const {
  const Path& target = branch->path();
  std::set<std::string> unclaimed = vacated;
  std::set<std::string_view> reusable;
  for (const VacatedName& name : branch->output->vacated) reusable.insert(name.path);
  for (const PendingEntry& entry : branch->output->entries) {
    const bool name_existed = entry.name_existed || reusable.contains(entry.path);
    PreviewChange change{.kind = name_existed ? OutputKind::changed : OutputKind::added,
                         .path = target / entry.path,
                         .type = entry.mode & S_IFMT,
                         .size = entry.size,
                         .is_complete = entry.is_complete,
                         .has_data = entry.has_data};
    if (unclaimed.erase(entry.source) > 0) {
      change.kind = OutputKind::moved;
      change.from = target / entry.source;
    } else if (S_ISDIR(entry.mode) && !entry.has_data) {
      // The times of a directory change with its entries, and are not worth a line of their own.
      const std::optional<ExportItem> old = find_old(old_path_of(entry.path));
      if (old && old->attributes.mode == entry.mode) continue;
    }
    changes.push_back(std::move(change));
  }
  for (const VacatedName& name : branch->output->vacated) {
    if (unclaimed.contains(name.old_path) && !index_of(name.path))
      changes.push_back({.kind = OutputKind::removed, .path = target / name.path, .type = name.type});
  }
}

std::vector<PreviewChange> Preview::changes() const {
  std::vector<PreviewChange> changes;
  for (const Overlay& overlay : overlays_) {
    const auto first = static_cast<ptrdiff_t>(changes.size());
    overlay.add_changes(changes);
    std::stable_sort(changes.begin() + first, changes.end(), [](const auto& one, const auto& other) {
      return one.path.native() < other.path.native();
    });
  }
  return changes;
}

const Preview::Overlay* Preview::overlay_of(const Path& path) const {
  const auto found = std::ranges::find_if(
      overlays_, [&](const Overlay& each) { return is_within(path, each.branch->path()); });
  return found != overlays_.end() ? &*found : nullptr;
}

PreviewEntry Preview::find(const Path& path) const {
  const Overlay* overlay = overlay_of(path);
  if (overlay == nullptr) return {PreviewEntry::State::outside};
  PreviewEntry entry = overlay->find(path_in(*overlay->branch, path));
  entry.is_partial = overlay->branch->output->is_partial;
  return entry;
}

std::optional<ExportItem> Preview::old_version_of(const PreviewChange& change) const {
  if (change.kind == OutputKind::added) return std::nullopt;
  const Overlay& overlay = *overlay_of(change.path);
  const Path path = path_in(*overlay.branch, change.kind == OutputKind::moved ? change.from : change.path);
  return overlay.find_old(change.kind == OutputKind::moved ? path : overlay.old_path_of(path));
}

std::optional<std::string> Preview::link_text_at(const Path& path) const {
  const PreviewEntry entry = find(path);
  if (entry.item && entry.item->attributes.is_symlink()) return entry.item->link_text;
  if (entry.state != PreviewEntry::State::outside || !path.is_absolute()) return std::nullopt;
  std::string text(PATH_MAX, '\0');
  const ssize_t length = ::readlink(path.c_str(), text.data(), text.size());
  return length > 0 ? std::optional(text.substr(0, length)) : std::nullopt;
}

Path Preview::resolve(const Path& path, FollowLast follows) const {
  std::deque<Path> names(path.begin(), path.end());
  Path reached;
  Path top = "/";  // A `..` leads no higher than this.
  if (is_object_url(path.native())) {
    reached = top = ObjectUrl{names.at(1).native()}.text();
    names.erase(names.begin(), names.begin() + 2);
  }
  for (int links = 0; !names.empty();) {
    const Path name = std::move(names.front());
    names.pop_front();
    if (name.native() == "/") {
      reached = name;
    } else if (name.native() == "..") {
      if (reached != top && reached.has_relative_path()) reached = reached.parent_path();
    } else if (!name.empty() && name.native() != ".") {
      // A symlink outside the targets is always followed, because it may lead to one of them.
      const bool stops = names.empty() && follows == FollowLast::no && overlay_of(reached) != nullptr;
      const std::optional<std::string> text = stops ? std::nullopt : link_text_at(reached / name);
      if (!text) {
        reached /= name;
        continue;
      }
      if (++links > MAXSYMLINKS) throw IoError(ELOOP, "follow", path.native());
      const Path link(*text);
      const std::vector<Path> parts(link.begin(), link.end());
      names.insert(names.begin(), parts.begin(), parts.end());
    }
  }
  return reached;
}

void read_with_holes(const ExportItem& item, const std::function<void(std::string_view)>& sink) {
  uint64_t done = 0;
  const auto fill_up_to = [&](uint64_t end) {
    if (done >= end) return;
    const std::string zeros(std::min(tuning::export_buffer_size, end - done), '\0');
    while (done < end) {
      const std::string_view part = std::string_view(zeros).substr(0, end - done);
      sink(part);
      done += part.size();
    }
  };
  item.read([&](uint64_t offset, std::string_view bytes) {
    fill_up_to(offset);
    sink(bytes);
    done += bytes.size();
  });
  fill_up_to(item.attributes.size);
}

}  // namespace canny
