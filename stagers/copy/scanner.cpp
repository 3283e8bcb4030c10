#include "stagers/copy/scanner.hpp"

#include <algorithm>
#include <utility>

#include "stagers/common/file_queries.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

bool is_same_directory(const Descriptor& opened, const Path& path) {
  const Attributes one = stat_at(opened, "", path.native());
  const Attributes other = stat_at(opened, path.native(), path.native());
  return one.device == other.device && one.inode_number == other.inode_number;
}

// Each thread holds one open directory.
unsigned thread_count() {
  return static_cast<unsigned>(std::clamp<size_t>(
      spare_descriptors() / tuning::directory_cache_descriptor_divisor, 1, tuning::copy_scan_threads));
}

}  // namespace

ScannedEntry scan_entry(const Descriptor& directory, const std::string& name, const std::string& path) {
  ScannedEntry entry{name, stat_at(directory, name, path, Freshness::fresh)};
  if (entry.attributes.is_symlink()) entry.link_text = read_link_at(directory, name, path);
  if (entry.attributes.is_file() || entry.attributes.is_directory())
    entry.xattrs = user_xattrs(directory, name);
  return entry;
}

SourceScanner::SourceScanner(Path scratch) : scratch_(std::move(scratch)), pool_(thread_count()) {}

std::vector<std::vector<ScannedEntry>> SourceScanner::scan(
    const std::vector<const SourceEntry*>& directories) {
  std::vector<std::vector<ScannedEntry>> entries(directories.size());
  pool_.for_each(directories.size(), [&](size_t i) { entries[i] = scan_directory(*directories[i]); });
  return entries;
}

std::vector<ScannedEntry> SourceScanner::scan_directory(const SourceEntry& directory) {
  const Descriptor opened = directory.open();
  const Path path = directory.path();
  std::vector<std::string> names = list_names(opened, path.native());
  std::erase_if(names, [&](const std::string& name) {
    if (is_name_in_use(name) && transaction_id_of(name) != own_transaction_)
      log::warning("not copying {}, which belongs to a transaction", escape((path / name).string()));
    return is_hidden_name(name) || (is_scratch_name(name) && is_same_directory(opened, scratch_));
  });

  // More threads would only slow down a local disk, so the calls continue in parallel once they prove slow.
  std::vector<ScannedEntry> entries(names.size());
  const auto scan_one = [&](size_t i) {
    entries[i] = scan_entry(opened, names[i], (path / names[i]).string());
  };
  const Clock::time_point start = Clock::now();
  size_t done = 0;
  for (; done < names.size() && since(start) <= (done + 1) * tuning::copy_local_stat_time; ++done)
    scan_one(done);
  pool_.for_each(names.size() - done, [&](size_t i) { scan_one(done + i); });
  return entries;
}

}  // namespace canny
