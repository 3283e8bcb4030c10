#include "txn/export/logged_outputs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "txn/base/escape.hpp"
#include "txn/commit/logged_directories.hpp"
#include "txn/parts/part_logs.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

// Nothing if a directory above it has been withdrawn.
std::optional<std::string> path_of(const ManifestContents& contents, const OutputRecord& output) {
  std::vector<const std::string*> names{&output.name};
  for (NodeId at = output.parent; at != root_node;) {
    const auto moved = contents.outputs.find(at);
    const auto old = contents.directories.find(at);
    const bool is_output = moved != contents.outputs.end();
    if ((!is_output && old == contents.directories.end()) ||
        names.size() > contents.outputs.size() + contents.directories.size()) {
      return std::nullopt;
    }
    names.push_back(is_output ? &moved->second.name : &old->second.name);
    at = is_output ? moved->second.parent : old->second.parent;
  }
  std::string path = *names.back();
  for (names.pop_back(); !names.empty(); names.pop_back()) path.append("/").append(*names.back());
  return path;
}

}  // namespace

ManifestReading read_manifest(Site& site, std::string_view id, WithOutputs with_outputs) {
  for (int tries_left = 20;; --tries_left) {
    ManifestReading reading{Manifest::find(site, id)};
    try {
      if (!reading.manifest) return reading;
      reading.contents = reading.manifest->read(with_outputs);
      if (with_outputs == WithOutputs::yes) add_other_nodes(site, id, with_outputs, reading.contents);
      return reading;
    } catch (const IoError& error) {
      if (error.code() != ENOENT || tries_left == 0) throw;
    } catch (const Error& error) {
      reading.damage = error;
      return reading;
    }
  }
}

ManifestReading read_usable_manifest(Site& site, std::string_view id, WithOutputs with_outputs) {
  ManifestReading reading = read_manifest(site, id, with_outputs);
  if (reading.damage) throw Error(*reading.damage);
  if (reading.manifest) return reading;
  throw Error(
      Failure::usage,
      fmt::format("you have no transaction {} in {}", escape(id), escape(site.target().path.native())),
      "canny status lists those that there are");
}

std::vector<std::pair<std::string, const OutputRecord*>> outputs_by_path(const ManifestContents& contents) {
  std::vector<std::pair<std::string, const OutputRecord*>> outputs;
  for (const auto& [id, output] : contents.outputs) {
    if (auto path = path_of(contents, output)) outputs.emplace_back(std::move(*path), &output);
  }
  // Several nodes may have staged the same path, and then the last one's stands for it.
  std::reverse(outputs.begin(), outputs.end());
  std::ranges::stable_sort(outputs, {},
                           [](const auto& output) -> const std::string& { return output.first; });
  const auto is_same = [](const auto& one, const auto& other) { return one.first == other.first; };
  outputs.erase(std::unique(outputs.begin(), outputs.end(), is_same), outputs.end());
  return outputs;
}

std::vector<Problem> lost_outputs(Site& site, const ManifestContents& contents) {
  std::map<NodeId, std::vector<const OutputRecord*>> by_directory;
  for (const auto& [id, output] : contents.outputs) {
    // Those in old directories are the check's business.
    const bool is_within_new =
        output.staged_in > root_node && !contents.directories.contains(output.staged_in);
    if (is_within_new && output.parent != no_node) by_directory[output.staged_in].push_back(&output);
  }
  const std::vector groups(by_directory.begin(), by_directory.end());
  LoggedDirectories directories(site, contents);
  std::mutex mutex;
  std::vector<Problem> lost;
  site.pool().for_each(groups.size(), [&](size_t i) {
    std::set<std::string> names;
    persist(site.target(), [&] {
      const SharedDirectory directory = directories.find(groups[i].first);
      for (DirectoryItem& item : directory ? directory->list() : std::vector<DirectoryItem>{})
        names.insert(std::move(item.name));
    });
    const std::lock_guard lock(mutex);
    for (const OutputRecord* output : groups[i].second) {
      const auto path = names.contains(staged_name_of(*output)) ? std::nullopt : path_of(contents, *output);
      if (path) lost.push_back({*path, "has lost its staged copy"});
    }
  });
  std::sort(lost.begin(), lost.end(), [](const Problem& a, const Problem& b) { return a.path < b.path; });
  return lost;
}

}  // namespace canny
