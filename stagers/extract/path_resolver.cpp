#include "stagers/extract/path_resolver.hpp"

#include <fmt/core.h>

#include <utility>

#include "stagers/common/paths.hpp"
#include "stagers/extract/archive_input.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

constexpr unsigned max_symlinks = 40;  // Linux has the same limit.

}  // namespace

PathResolver::PathResolver(TreeBuilder& builder, InodeId destination, std::function<void()> before_mkdir)
    : builder_(builder), destination_(destination), before_mkdir_(std::move(before_mkdir)) {}

InodeId PathResolver::make_directories(Names names) {
  size_t known = 0;
  while (known < names.size() && known < cached_path_.size() && cached_path_[known].name == names[known])
    ++known;
  cached_path_.resize(known);
  InodeId directory = cached_path_.empty() ? destination_ : cached_path_.back().directory;
  for (const std::string_view name : names.subspan(known)) {
    const TreeLocation location = builder_.lookup(directory, name);
    if (!location.existing) before_mkdir_();
    directory = enter(location);
    cached_path_.push_back({std::string(name), directory});
  }
  return directory;
}

std::optional<InodeInfo> PathResolver::find(Names names) {
  if (names.empty()) return std::nullopt;
  InodeId directory = destination_;
  for (const std::string_view name : names.first(names.size() - 1)) {
    const TreeLocation location = builder_.lookup(directory, name);
    if (!location.existing) return std::nullopt;
    directory = enter(location);
  }
  return builder_.lookup(directory, names.back()).existing;
}

InodeId PathResolver::enter(const TreeLocation& location) {
  const bool is_link = location.existing && location.existing->attributes.is_symlink();
  return is_link ? follow(location) : builder_.find_or_make_directory(location);
}

InodeId PathResolver::follow(const TreeLocation& link) {
  const auto refuse = [&](std::string_view cause) {
    return BadArchive(
        fmt::format("its path goes through the symlink {}, which {}", escape(builder_.path_of(link)), cause));
  };
  InodeId directory = link.directory;
  std::vector<std::string> remaining{std::string(link.name)};  // This is a stack, so the next name is last.
  for (unsigned links = 0; !remaining.empty();) {
    const std::string name = std::move(remaining.back());
    remaining.pop_back();
    if (name == ".") continue;
    if (name == "..") {
      if (directory == destination_) throw refuse("leads out of the destination");
      directory = builder_.sink().parent_of(directory);
      continue;
    }
    const auto inode = builder_.sink().lookup(directory, name);
    if (inode && inode->attributes.is_directory()) {
      directory = inode->id;
      continue;
    }
    if (!inode || !inode->attributes.is_symlink()) throw refuse("leads to no directory");
    if (++links > max_symlinks) throw refuse("is part of a loop");
    const std::string text = builder_.sink().read_link(inode->id);
    if (text.starts_with('/')) throw refuse("is absolute and so may lead out of the destination");
    const auto names = components(text);
    remaining.insert(remaining.end(), names.rbegin(), names.rend());
  }
  return directory;
}

}  // namespace canny
