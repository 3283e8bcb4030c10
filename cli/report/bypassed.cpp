#include "cli/report/bypassed.hpp"

#include <set>

#include "job/api/labels.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

std::string describe_descriptor(const std::string& number) {
  if (number == "1") return "the job's stdout";
  return number == "2" ? "the job's stderr" : "the job's file descriptor " + escape(number);
}

}  // namespace

std::vector<Problem> bypassed_files(const JobDescription& job, const Path& target,
                                    const std::optional<std::vector<std::string>>& direct_changes) {
  std::vector<Problem> files;
  std::set<std::string> seen;
  for (const auto& [key, file] : job.labels) {
    if (!key.starts_with(label::descriptor_prefix)) continue;
    const std::string path = is_within(file, target) ? Path(file).lexically_relative(target).native() : file;
    if (seen.insert(path).second)
      files.push_back({path, describe_descriptor(key.substr(label::descriptor_prefix.size()))});
  }
  if (!direct_changes && job.labels.contains(label::direct))
    files.push_back({job.labels.at(label::direct), "any direct files that the job wrote"});
  for (const std::string& path : direct_changes.value_or(std::vector<std::string>())) {
    if (!seen.contains(path)) files.push_back({path, "changed through --direct"});
  }
  return files;
}

}  // namespace canny
