#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "cli/doctor/probes.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/report/display_state.hpp"
#include "job/capture/mount_table.hpp"
#include "job/text/format.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/storage/handle.hpp"
#include "txn/transaction.hpp"

namespace canny {
namespace {

// Owns a temporary directory for the probes. It has a trash name, so `canny recover` deletes it if canny is
// killed.
class ProbeDirectory : Immovable {
 public:
  explicit ProbeDirectory(const Path& path)
      : parent_(Directory::open(Storage::real(), path)), inside_(make()) {}

  ~ProbeDirectory() {
    try {
      for (const DirectoryItem& item : inside_.list()) inside_.unlink(item.name);
      parent_.remove_directory(name_);
    } catch (const Error& error) {
      log::warning("{}", error.what());
    }
  }

  [[nodiscard]] const Directory& directory() const { return inside_; }

 private:
  Directory make() {
    parent_.make_directory(name_, S_IRWXU);
    return parent_.open_directory(name_);
  }

  std::string name_ = trash_name(new_transaction_id());
  Directory parent_;
  Directory inside_;
};

// Leaves the file "0" for the later probes. That file has a hole of 8 MiB, followed by one byte.
ProbeResult probe_round_trip(const Directory& directory) {
  std::array<Duration, 7> creates{};
  std::array<Duration, creates.size()> syncs{};
  for (size_t i = 0; i < creates.size(); ++i) {
    const Clock::time_point start = Clock::now();
    File file = directory.open_file(std::to_string(i), O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
    creates.at(i) = since(start);
    file.write(i == 0 ? 8 * mib : 0, "x");
    file.sync();
    file.close();
    syncs.at(i) = since(start) - creates.at(i);
  }
  std::ranges::sort(creates);
  std::ranges::sort(syncs);
  return {
      "target-round-trip", ProbeStatus::ok,
      fmt::format("{} to create a file, {} to write and sync it",
                  format_duration(creates[creates.size() / 2]), format_duration(syncs[syncs.size() / 2]))};
}

ProbeResult probe_symlinks(const Directory& directory) {
  try {
    directory.make_symlink("symlink", "0");
    return {"target-symlinks", ProbeStatus::ok, "supported"};
  } catch (const IoError& error) {
    return {"target-symlinks", ProbeStatus::fail, "refused: " + describe_errno(error.code()),
            "nothing can be committed, since the commit's lock is a symlink",
            "choose a target on another file system"};
  }
}

ProbeResult probe_links(const Directory& directory) {
  if (directory.link("0", directory, "link")) return {"target-links", ProbeStatus::ok, "supported"};
  return {"target-links", ProbeStatus::gap, "hard links are refused",
          "a job's hard links become copies, and a replaced file is absent for a moment during the commit",
          "choose a target on another file system, if that matters"};
}

ProbeResult probe_xattrs(const Directory& directory) {
  const int result = Storage::real().set_xattr(directory.fd(), "0", "user.canny", "x");
  if (result == 0) return {"target-xattrs", ProbeStatus::ok, "supported"};
  return {"target-xattrs", ProbeStatus::gap, "refused: " + describe_errno(-result),
          "files cannot have extended attributes there, with canny or without",
          "if jobs need them, an administrator mounts it with user_xattr, or as NFS 4.2"};
}

ProbeResult probe_holes(const Directory& directory) {
  if (directory.at("0").stat(Freshness::fresh).blocks * 512 < 8 * mib)
    return {"target-holes", ProbeStatus::ok, "supported"};
  return {"target-holes", ProbeStatus::gap, "a hole takes up space",
          "sparse files take their full size there, with canny or without",
          "choose a target on another file system, if that matters"};
}

ProbeResult probe_leftovers(const TargetOptions& target) {
  const auto count = static_cast<uint64_t>(std::ranges::count_if(
      transactions_in(target), [](const auto& stored) { return needs_attention(display_state_of(stored)); }));
  if (count == 0) return {"target-leftovers", ProbeStatus::ok, "none of yours"};
  return {"target-leftovers", ProbeStatus::gap,
          format_counted(count, "transaction of yours waits", "transactions of yours wait") + " for you",
          "hidden output counts against your quota",
          fmt::format("'canny status {}' says what to type", shell_quote(target.path.string()))};
}

Path nearest_existing(Path path) {
  while (path.has_relative_path() && ::access(path.c_str(), F_OK) != 0 && errno == ENOENT)
    path = path.parent_path();
  return path;
}

// Each listing makes a new connection, as the first request of a command does.
Duration time_to_list(const TargetOptions& target) {
  std::array<Duration, 5> times{};
  for (Duration& time : times) {
    const Clock::time_point start = Clock::now();
    list_transactions(target);
    time = since(start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// The start of a transaction checks the keys, the bucket, and that the server honours conditions.
Duration time_for_empty_transaction(const TargetOptions& target, const Path& scratch) {
  const Clock::time_point start = Clock::now();
  Transaction transaction(
      {.target = target, .job = {.kind = "doctor"}, .writer = WriterKind::tool, .scratch = scratch});
  transaction.rollback();
  return since(start);
}

}  // namespace

ProbeResults probe_object_store(const TargetOptions& target, const Path& scratch) {
  ProbeResults results;
  try {
    results.push_back({"s3-settings", ProbeStatus::ok, OpenTarget(target).object_store()->describe()});
    if (scratch.empty()) return results;
    const Duration transaction = time_for_empty_transaction(target, scratch);
    results.push_back({"target", ProbeStatus::ok,
                       escape(target.path.native()) + ", whose server honours conditional writes"});
    results.push_back({"target-round-trip", ProbeStatus::ok,
                       fmt::format("{} to connect and list, {} to begin and roll back a transaction",
                                   format_duration(time_to_list(target)), format_duration(transaction))});
    results.push_back(probe_leftovers(target));
  } catch (const Error& error) {
    results.push_back({results.empty() ? "s3-settings" : "target", ProbeStatus::fail, error.what(),
                       "no transaction can begin there", error.hint()});
  }
  return results;
}

ProbeResults probe_target(const TargetOptions& target) {
  const Path path = nearest_existing(target.path);
  const std::string name = escape(path.string());
  try {
    const ProbeDirectory probe_directory(path);
    const Directory& directory = probe_directory.directory();
    const struct statvfs space = directory.stat_file_system();
    const ProbeResult summary{
        "target", ProbeStatus::ok,
        fmt::format("{}, on {} with {} free{}", name, escape(MountEntry::containing(path).type),
                    format_size(space.f_bavail * space.f_frsize),
                    path == target.path ? "" : "; the rest of the path would be made")};
    return {summary,
            probe_round_trip(directory),
            probe_symlinks(directory),
            probe_links(directory),
            probe_xattrs(directory),
            probe_holes(directory),
            probe_leftovers(target)};
  } catch (const IoError& error) {
    return {{"target", ProbeStatus::fail,
             fmt::format("cannot write in {}: {}", name, describe_errno(error.code())),
             "no transaction can begin there",
             error.is_out_of_space() ? "make room; 'canny rm' and 'canny rollback' need none"
                                     : "name a directory that you can write to: canny doctor DIR"}};
  }
}

}  // namespace canny
