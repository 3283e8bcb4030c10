// Finds where a member's path leads. This is what keeps every entry inside the destination.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stagers/common/placer.hpp"

namespace canny {

// Follows a symlink, whether old or from the archive, only while it stays inside, and throws BadArchive
// otherwise. It works on nodes, so nothing that changes on the target meanwhile can lead it astray.
class Resolver {
 public:
  using Names = std::span<const std::string_view>;

  // `on_made` hears of each directory that it makes.
  Resolver(Placer& placer, InodeId destination, std::function<void()> on_made);

  // The names are neither `.` nor `..`. Missing directories are made.
  InodeId make_directories(Names names);
  // What has the name now, which may be a symlink. Makes nothing.
  std::optional<InodeInfo> find(Names names);
  // Call it when a directory or symlink is replaced.
  void forget() { recent_.clear(); }

 private:
  struct Step {
    std::string name;
    InodeId directory;
  };

  InodeId enter(const Place& place);
  InodeId follow(const Place& link);

  Placer& placer_;
  InodeId destination_;
  std::function<void()> on_made_;
  std::vector<Step> recent_;  // the last path, which the next most likely shares
};

}  // namespace canny
