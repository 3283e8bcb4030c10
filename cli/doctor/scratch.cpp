#include <fcntl.h>
#include <fmt/core.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "cli/doctor/probes.hpp"
#include "job/capture/mount_table.hpp"
#include "job/text/format.hpp"
#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/scratch/scratch.hpp"

namespace canny {
namespace {

constexpr const char* scratch_remedy = "name a local disk with --scratch DIR, or with scratch in canny.toml";

ProbeResult probe_file_system(const Path& path, const Scratch& scratch) {
  const std::string type = MountEntry::containing(path).type;
  const std::string found = fmt::format("{}, on {}", escape(path.string()), escape(type));
  if (scratch.is_in_memory()) {
    return {"scratch", ProbeStatus::gap, found, "output on its way counts as the job's memory",
            fmt::format("{}; or bound it with --scratch-limit SIZE", scratch_remedy)};
  }
  const auto is_type = [&](const std::string& name) { return type.starts_with(name); };
  if (std::ranges::any_of(split("nfs lustre gpfs beegfs ceph cifs smb panfs wekafs fuse.", ' '), is_type)) {
    return {"scratch", ProbeStatus::gap, found,
            "it is no local disk, so the job's writes wait for the network", scratch_remedy};
  }
  return {"scratch", ProbeStatus::ok, found};
}

ProbeResult probe_space(const Scratch& scratch) {
  struct statvfs status {};
  if (::fstatvfs(scratch.directory(), &status) != 0) throw IoError(errno, "measure", scratch.path().string());
  const uint64_t free_bytes = status.f_bavail * status.f_frsize;
  const std::string found = format_size(free_bytes) + " free";
  if (free_bytes >= gib) return {"scratch-space", ProbeStatus::ok, found};
  return {"scratch-space", free_bytes < mib ? ProbeStatus::fail : ProbeStatus::gap, found,
          "a larger burst of output slows the job to the target's speed", scratch_remedy};
}

ProbeResult probe_punching(const Scratch& scratch) {
  const Segment segment(scratch.directory(), 0);
  ::unlinkat(scratch.directory(), segment.file_name().c_str(), 0);
  if (segment.punching_frees_space())
    return {"scratch-punching", ProbeStatus::ok, "a punched hole frees its space"};
  return {"scratch-punching", ProbeStatus::gap, "a punched hole frees no space",
          "shipped output is freed in larger pieces, so a job needs more scratch to run at full speed",
          "put scratch on XFS or ext4"};
}

}  // namespace

ProbeResults probe_scratch(const Path& scratch) {
  try {
    const Scratch store(scratch / ("canny-" + new_transaction_id()), std::nullopt, Scratch::Start::create);
    return {probe_file_system(scratch, store), probe_space(store), probe_punching(store)};
  } catch (const Error& error) {
    return {{"scratch", ProbeStatus::fail, error.what(), "no transaction can begin", scratch_remedy}};
  }
}

}  // namespace canny
