// The binds under the Slurm plugin, for which the subreaper asks the mounter.
#include <fcntl.h>
#include <fmt/core.h>

#include <cerrno>
#include <string_view>

#include "job/inputs/input_binds.hpp"
#include "job/protocol/mounter.hpp"

namespace canny {
namespace {

constexpr const char* source_action = "use the source of";

std::vector<Path> places_of(const InputSources& sources) {
  std::vector<Path> places;
  for (const InputSource& source : sources.all()) places.push_back(source.input.place);
  return places;
}

std::string_view name_of(const Path& path) noexcept {
  return std::string_view(path.native()).substr(path.native().rfind('/') + 1);
}

const char* hint_for(const Input& input, const ChildError& error) {
  if (error.code == EPIPE) return "the plugin's mounter was killed, or could not start; submit the job again";
  if (error.code == ENOSYS) return "under the plugin, inputs need Linux 5.2 or later";
  if (error.code == EXDEV)
    return "the plugin binds nothing that has a mount below it; name its other entries one by one, or use "
           "--canny-stage-in";
  if (error.code != EPERM && error.code != EACCES) return "";
  if (std::string_view(error.action) != source_action)
    return "the plugin covers only a directory that you may write to, or a file in one; use "
           "--canny-stage-in=SOURCE:PLACE with a new PLACE in the target";
  return input.is_staged() ? "the plugin binds nothing from a user's FUSE file system; name a local disk "
                             "with --canny-scratch=DIR"
                           : "the plugin binds only what you may read, in a directory that you may write to, "
                             "and nothing from a user's FUSE file system; use --canny-stage-in";
}

class MounterBinds final : public InputBinds {
 public:
  MounterBinds(const InputSources& sources, int mounter)
      : InputBinds(sources, places_of(sources)), mounter_(mounter) {
    for (const Path& place : places_) parents_.push_back(place.parent_path());
  }
  ~MounterBinds() override { unbind(); }

  [[nodiscard]] ChildError bind(size_t index) const noexcept override {
    const InputSource& source = sources_[index];
    if (const int error =
            ask_mounter(mounter_, protocol::set_input_source, source.parent.get(), name_of(source.path))
                .number)
      return {error, source_action};
    const Descriptor parent(::open(parents_[index].c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!parent) return {errno, "find the place of"};
    return {ask_mounter(mounter_, protocol::bind_input_over, parent.get(), name_of(places_[index])).number,
            "bind"};
  }

  void note_result(size_t index, const ChildError& error) override {
    if (error.code == 0) {
      ++bound_;
      return;
    }
    throw IoError(error.code, fmt::format("{} the input", error.action), places_[index].native(),
                  hint_for(sources_[index].input, error));
  }

  void unbind() override {
    for (; bound_ > 0; --bound_) ask_mounter(mounter_, protocol::unbind, -1);
  }

 private:
  const int mounter_;
  std::vector<Path> parents_;
  size_t bound_ = 0;
};

}  // namespace

std::unique_ptr<InputBinds> bind_inputs_by_mounter(const InputSources& sources, int mounter) {
  return std::make_unique<MounterBinds>(sources, mounter);
}

}  // namespace canny
