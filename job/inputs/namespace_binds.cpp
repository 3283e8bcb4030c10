// The binds of `canny run`, which the subreaper makes with its own privilege in the job's namespace.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

#include <array>
#include <cerrno>

#include "job/capture/mount_errors.hpp"
#include "job/capture/mount_table.hpp"
#include "job/capture/namespace_mount.hpp"
#include "job/inputs/input_binds.hpp"
#include "job/protocol/mounter.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

// A place in a target may be missing, and the capture has the restrictions of the target.
unsigned long flags_at(Path place) {
  while (::access(place.c_str(), F_OK) != 0 && place.has_relative_path()) place = place.parent_path();
  return mount_flags_of(place);
}

class NamespaceBinds final : public InputBinds {
 public:
  NamespaceBinds(const InputSources& sources, std::vector<Path> places)
      : InputBinds(sources, std::move(places)) {
    if (sources_.empty()) return;
    const std::vector<MountEntry> mounts = MountEntry::all();
    for (size_t index = 0; index < sources_.size(); ++index) binds_.push_back(plan_bind(index, mounts));
  }

  // The kernel binds only a source that was opened in the same namespace.
  [[nodiscard]] ChildError open_sources(JobNamespace& job_namespace) noexcept override {
    for (size_t index = 0; index < binds_.size(); ++index) {
      if (const ChildError error = job_namespace.enter(); error.code != 0) return error;
      binds_[index].source.reset(::open(sources_[index].path.c_str(), O_PATH | O_CLOEXEC));
      binds_[index].open_error = errno;
    }
    return {};
  }

  [[nodiscard]] ChildError bind(size_t index) const noexcept override {
    const Bind& bind = binds_[index];
    const char* place = places_[index].c_str();
    if (!bind.source) return {bind.open_error, "open"};
    std::array<char, 32> source{};
    fmt::format_to_n(source.data(), source.size() - 1, "/proc/self/fd/{}", bind.source.get());
    // The bind is private, because a mount that came in later would be writable.
    if (::mount(source.data(), place, nullptr, MS_BIND | MS_REC, nullptr) != 0 ||
        ::mount(nullptr, place, nullptr, MS_PRIVATE | MS_REC, nullptr) != 0)
      return {errno, "bind"};
    if (::mount(nullptr, place, nullptr, bind.flags, nullptr) != 0) return {errno, "protect"};
    for (const auto& [point, flags] : bind.mounts_below) {
      // EINVAL means that another mount covers this one, so the job cannot reach it.
      if (::mount(nullptr, point.c_str(), nullptr, flags, nullptr) != 0 && errno != EINVAL)
        return {errno, "protect a mount below"};
    }
    return {};
  }

  void note_result(size_t index, const ChildError& error) override {
    if (error.code == 0) return;
    throw Error(ErrorKind::io, fmt::format("cannot {} the input {}: {}", error.action,
                                           escape(sources_[index].input.place.native()), reason_of(error)));
  }

 private:
  struct Bind {
    unsigned long flags = 0;
    // One call can make a whole tree of mounts read-only only since Linux 5.12, so each gets its own.
    std::vector<std::pair<Path, unsigned long>> mounts_below;
    Descriptor source;
    int open_error = 0;
  };

  [[nodiscard]] Bind plan_bind(size_t index, const std::vector<MountEntry>& mounts) const {
    const activity::WatchedCall watched;
    const Path& source = sources_[index].path;
    const unsigned long added = flags_at(sources_[index].input.place) | ST_RDONLY;
    Bind bind{protocol::restricted_bind_flags(mount_flags_of(source) | added)};
    for (const MountEntry& mount : mounts) {
      if (mount.point == source || !is_within(mount.point, source)) continue;
      struct statvfs status {};
      if (::statvfs(mount.point.c_str(), &status) == 0) {
        bind.mounts_below.emplace_back(places_[index] / mount.point.lexically_relative(source),
                                       protocol::restricted_bind_flags(status.f_flag | added));
      } else if (errno != ENOENT && errno != EACCES) {  // The job cannot reach such a mount either.
        throw IoError(errno, "look at", mount.point.native());
      }
    }
    return bind;
  }

  std::vector<Bind> binds_;
};

}  // namespace

std::unique_ptr<InputBinds> bind_inputs_in_namespace(const InputSources& sources, std::vector<Path> places) {
  return std::make_unique<NamespaceBinds>(sources, std::move(places));
}

}  // namespace canny
