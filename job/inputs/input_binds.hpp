// Shows a job's inputs at their places, as read-only binds above the captures of its targets.
//
// A place may lie in a view, which the supervisor serves and so must not access. The job's subreaper
// therefore makes the binds, in the two steps below. JobProcess drives them.
#pragma once

#include <memory>
#include <vector>

#include "job/capture/capture.hpp"
#include "job/inputs/input_sources.hpp"

namespace canny {

class InputBinds : Immovable {
 public:
  virtual ~InputBinds() = default;

  // Returns the path at which the job sees each input.
  [[nodiscard]] const std::vector<Path>& places() const { return places_; }

  // These two run in the subreaper, so they must not allocate memory. It calls open_sources() before it
  // enters any capture, and bind() for each input once the views are served and the mount points exist.
  [[nodiscard]] virtual ChildError open_sources(JobNamespace& /*job_namespace*/) noexcept { return {}; }
  [[nodiscard]] virtual ChildError bind(size_t index) const noexcept = 0;

  // The supervisor passes on each result of bind(). For a failure, this throws an error for the user.
  virtual void note_result(size_t index, const ChildError& error) = 0;

  // Removes the binds, if they would outlast the job's processes. The destructor does so too. That must
  // happen before the captures are destroyed, because the mounter undoes its binds in reverse order.
  virtual void unbind() {}

  // Returns the inputs that are no longer at their places in this process's namespace. The job may have
  // renamed a directory above one, or the kernel has dropped the bind because another program replaced its
  // place.
  [[nodiscard]] std::vector<const Input*> displaced(pid_t namespace_holder) const;

 protected:
  InputBinds(const InputSources& sources, std::vector<Path> places)
      : sources_(sources.all()), places_(std::move(places)) {}

  const std::vector<InputSource>& sources_;
  const std::vector<Path> places_;
};

// Says what has happened to an input that InputBinds::displaced() returned.
std::string describe_displaced(const Input& input);

// Binds in the job's own namespace. `places` has the path at which the job is to see each input.
std::unique_ptr<InputBinds> bind_inputs_in_namespace(const InputSources& sources, std::vector<Path> places);

// Asks the plugin's mounter for the binds. `mounter` must stay open until the result is destroyed.
std::unique_ptr<InputBinds> bind_inputs_by_mounter(const InputSources& sources, int mounter);

}  // namespace canny
