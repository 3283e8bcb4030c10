#include "stagers/extract/resolver.hpp"

#include <fmt/core.h>

#include <utility>

#include "stagers/common/paths.hpp"
#include "stagers/extract/input.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

constexpr unsigned most_links = 40;  // as in Linux

}  // namespace

Resolver::Resolver(Placer& placer, InodeId destination, std::function<void()> on_made)
    : placer_(placer), destination_(destination), on_made_(std::move(on_made)) {}

InodeId Resolver::make_directories(Names names) {
  size_t known = 0;
  while (known < names.size() && known < recent_.size() && recent_[known].name == names[known]) ++known;
  recent_.resize(known);
  InodeId directory = recent_.empty() ? destination_ : recent_.back().directory;
  for (const std::string_view name : names.subspan(known)) {
    const Place place = placer_.find(directory, name);
    if (!place.occupant) on_made_();
    directory = enter(place);
    recent_.push_back({std::string(name), directory});
  }
  return directory;
}

std::optional<InodeInfo> Resolver::find(Names names) {
  if (names.empty()) return std::nullopt;
  InodeId directory = destination_;
  for (const std::string_view name : names.first(names.size() - 1)) {
    const Place place = placer_.find(directory, name);
    if (!place.occupant) return std::nullopt;
    directory = enter(place);
  }
  return placer_.find(directory, names.back()).occupant;
}

InodeId Resolver::enter(const Place& place) {
  const bool is_link = place.occupant && place.occupant->attributes.is_symlink();
  return is_link ? follow(place) : placer_.implied_directory(place);
}

InodeId Resolver::follow(const Place& link) {
  const auto refuse = [&](std::string_view cause) {
    return BadArchive(
        fmt::format("its path goes through the symlink {}, which {}", escape(placer_.path_of(link)), cause));
  };
  InodeId directory = link.directory;
  std::vector<std::string> ahead{std::string(link.name)};  // the next name is last
  for (unsigned links = 0; !ahead.empty();) {
    const std::string name = std::move(ahead.back());
    ahead.pop_back();
    if (name == ".") continue;
    if (name == "..") {
      if (directory == destination_) throw refuse("leads out of the destination");
      directory = placer_.sink().parent_of(directory);
      continue;
    }
    const auto inode = placer_.sink().lookup(directory, name);
    if (inode && inode->attributes.is_directory()) {
      directory = inode->id;
      continue;
    }
    if (!inode || !inode->attributes.is_symlink()) throw refuse("leads to no directory");
    if (++links > most_links) throw refuse("is part of a loop");
    const std::string text = placer_.sink().read_link(inode->id);
    if (text.starts_with('/')) throw refuse("is absolute and so may lead out of the destination");
    const auto names = components(text);
    ahead.insert(ahead.end(), names.rbegin(), names.rend());
  }
  return directory;
}

}  // namespace canny
