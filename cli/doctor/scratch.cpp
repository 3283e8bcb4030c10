#include <fcntl.h>
#include <fmt/core.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "cli/doctor/probes.hpp"
#include "cli/mounts.hpp"
#include "cli/report/words.hpp"
#include "cli/settings/values.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/scratch/scratch.hpp"

namespace canny {
namespace {

constexpr const char* other_scratch = "name a local disk with --scratch DIR, or with scratch in canny.toml";

Finding probe_kind(const Path& path, const Scratch& scratch) {
  const std::string type = Mount::under(path).type;
  const std::string found = fmt::format("{}, on {}", escape(path.string()), escape(type));
  if (scratch.is_in_memory()) {
    return {"scratch", Health::gap, found, "output on its way counts as the job's memory",
            fmt::format("{}; or bound it with --scratch-limit SIZE", other_scratch)};
  }
  const auto is_type = [&](const std::string& name) { return type.starts_with(name); };
  if (std::ranges::any_of(split("nfs lustre gpfs beegfs ceph cifs smb panfs wekafs fuse.", ' '), is_type)) {
    return {"scratch", Health::gap, found, "it is no local disk, so the job's writes wait for the network",
            other_scratch};
  }
  return {"scratch", Health::ok, found};
}

Finding probe_space(const Scratch& scratch) {
  struct statvfs status {};
  if (::fstatvfs(scratch.directory(), &status) != 0) throw IoError(errno, "measure", scratch.path().string());
  const uint64_t room = status.f_bavail * status.f_frsize;
  const std::string found = format_size(room) + " free";
  if (room >= gib) return {"scratch-space", Health::ok, found};
  return {"scratch-space", room < mib ? Health::fail : Health::gap, found,
          "a larger burst of output slows the job to the target's speed", other_scratch};
}

Finding probe_punching(const Scratch& scratch) {
  const Segment segment(scratch.directory(), 0);
  ::unlinkat(scratch.directory(), segment.file_name().c_str(), 0);
  if (segment.punching_frees_space())
    return {"scratch-punching", Health::ok, "a punched hole frees its space"};
  return {"scratch-punching", Health::gap, "a punched hole frees no space",
          "shipped output is freed in larger pieces, so a job needs more scratch to run at full speed",
          "put scratch on XFS or ext4"};
}

}  // namespace

Findings probe_scratch(const Path& scratch) {
  try {
    const Scratch store(scratch / ("canny-" + new_transaction_id()), std::nullopt, Scratch::Start::create);
    return {probe_kind(scratch, store), probe_space(store), probe_punching(store)};
  } catch (const Error& error) {
    return {{"scratch", Health::fail, error.what(), "no transaction can begin", other_scratch}};
  }
}

}  // namespace canny
