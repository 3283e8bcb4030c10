#include "txn/publish/manifest_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "txn/api/tuning.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/escape.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/part_logs.hpp"

namespace canny {
namespace {

// Returns nothing if a directory above the output has no record any more, or if the records form a loop.
std::optional<std::string> path_of(const ManifestContents& contents, const OutputRecord& output) {
  std::vector<const std::string*> names{&output.name};
  for (InodeId at = output.parent; at != root_inode;) {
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

ManifestReading read_manifest(OpenTarget& target, std::string_view id, WithOutputs with_outputs) {
  for (int tries_left = tuning::max_manifest_read_retries;; --tries_left) {
    ManifestReading reading;
    try {
      reading.manifest = Manifest::find(target, id);
      if (!reading.manifest) return reading;
      reading.contents = reading.manifest->read(with_outputs);
      if (with_outputs == WithOutputs::yes) add_unmerged_records(target, id, with_outputs, reading.contents);
      return reading;
    } catch (const IoError& error) {
      if (error.code() != ENOENT || tries_left == 0) throw;
    } catch (const Error& error) {
      reading.damage = error;
      return reading;
    }
  }
}

ManifestReading read_usable_manifest(OpenTarget& target, std::string_view id, WithOutputs with_outputs) {
  ManifestReading reading = read_manifest(target, id, with_outputs);
  if (reading.damage) throw Error(*reading.damage);
  if (reading.manifest) return reading;
  throw Error(
      ErrorKind::usage,
      fmt::format("you have no transaction {} in {}", escape(id), escape(target.options().path.native())),
      "canny status lists those that there are");
}

std::vector<std::pair<std::string, const OutputRecord*>> outputs_by_path(const ManifestContents& contents) {
  std::vector<std::pair<std::string, const OutputRecord*>> outputs;
  for (const auto& [id, output] : contents.outputs) {
    if (auto path = path_of(contents, output)) outputs.emplace_back(std::move(*path), &output);
  }
  // Several nodes may have staged the same path. The record of the last node is the one that is kept. No
  // record without data hides one with data, because the name log may be older or newer than the manifest.
  std::reverse(outputs.begin(), outputs.end());
  std::ranges::stable_sort(outputs, {}, [](const auto& output) {
    return std::pair<std::string_view, bool>(output.first, output.second->staged_in == no_inode);
  });
  const auto is_same = [](const auto& one, const auto& other) { return one.first == other.first; };
  outputs.erase(std::unique(outputs.begin(), outputs.end(), is_same), outputs.end());
  return outputs;
}

}  // namespace canny
