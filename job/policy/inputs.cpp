#include "job/policy/inputs.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/filesystem/operations.hpp>
#include <cerrno>
#include <optional>

#include "job/capture/capture.hpp"
#include "job/policy/stage_in_value.hpp"
#include "job/text/format.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

// Each input costs a mount, and under the plugin a descriptor in the mounter.
constexpr size_t max_inputs = 256;

// The name decides, and not the content. Many files that a job reads as they are, such as .npz and .jar, are
// zip archives inside.
bool has_archive_name(const Path& path) {
  constexpr std::array endings{".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst", ".zip", ".7z"};
  const std::string name = path.filename().native();
  return boost::iends_with(path.stem().native(), ".tar") ||
         std::ranges::any_of(endings, [&](const char* ending) { return boost::iends_with(name, ending); });
}

std::string absolute_path(const std::string& path) { return boost::filesystem::absolute(path).native(); }

class InputPlanner {
 public:
  InputPlanner(const std::vector<Path>& targets, const std::string& prefix)
      : targets_(targets), prefix_(prefix) {}

  // A variable or canny.toml applies to many jobs, so its paths need not suit this one.
  void add_original(const std::string& value, bool is_flag) {
    describe("input", value);
    const Path path = resolved(value);
    if (!is_flag && !is_in_target(path) && !contains_target(path)) return;
    const std::optional<mode_t> type = type_of(path);
    if (!is_flag && !type) {
      log::warning("the input {} does not exist, and is ignored", escape(value));
      return;
    }
    require_file_or_directory(path, type);
    require_apart_from_targets(path);
    if (!is_in_target(path)) {
      throw refusal(fmt::format("{} is outside the target, so the job already reads it directly",
                                escape(path.native())),
                    fmt::format("leave out the option, or ask for a local copy with {}stage-in", prefix_));
    }
    add({Input::Kind::original, path, path, type == S_IFDIR, path.native()});
  }

  void add_staged(const std::string& text) {
    describe("stage-in", text);
    const StageInValue value = StageInValue::parse(text);
    Input input{Input::Kind::copy, resolved(value.source), resolved(value.place.value_or(value.source))};
    const std::optional<mode_t> source_type = type_of(input.source);
    require_file_or_directory(input.source, source_type);
    const std::optional<mode_t> place_type = type_of(input.place);
    const bool wants_directory =
        place_type == S_IFDIR || (!place_type && value.place.value_or("").ends_with('/'));
    if (source_type == S_IFREG && has_archive_name(value.source) &&
        (wants_directory || (!place_type && !has_archive_name(input.place))))
      input.kind = Input::Kind::unpacked;
    input.is_directory = source_type == S_IFDIR || input.kind == Input::Kind::unpacked;

    if (wants_directory && !input.is_directory) {
      const Path inside = Path(value.place.value_or("")) / Path(value.source).filename();
      throw refusal(
          fmt::format("a file cannot take the place of the directory {}", escape(input.place.native())),
          fmt::format("name the file too: {}stage-in={}", prefix_,
                      shell_quote(StageInValue{value.source, inside.native()}.text())));
    }
    require_apart_from_targets(input.place);
    if (place_type && *place_type != (input.is_directory ? S_IFDIR : S_IFREG)) {
      throw refusal(fmt::format("{} exists, and is not a {}", escape(input.place.native()),
                                input.is_directory ? "directory" : "regular file"),
                    "name another PLACE");
    }
    if (!place_type && !is_in_target(input.place)) {
      throw refusal(fmt::format("{} does not exist", escape(input.place.native())),
                    "create it first, or name a PLACE inside the target, which need not exist");
    }
    input.absolute_value =
        StageInValue{absolute_path(value.source), absolute_path(value.place.value_or(value.source))}.text();
    add(std::move(input));
  }

  std::vector<Input> take() { return std::move(inputs_); }

 private:
  void describe(const char* option, const std::string& value) {
    subject_ = fmt::format("{}{} {}", prefix_, option, escape(value));
  }

  [[nodiscard]] Error refusal(const std::string& reason, const std::string& hint = {}) const {
    return {ErrorKind::usage, fmt::format("{}: {}", subject_, reason), hint};
  }

  [[nodiscard]] Path resolved(const std::string& path) const {
    try {
      return resolve(path);
    } catch (const IoError& error) {
      throw refusal(error.what());
    }
  }

  // Returns nothing if the path does not exist.
  [[nodiscard]] std::optional<mode_t> type_of(const Path& path) const {
    const activity::WatchedCall watched;
    struct stat status {};
    if (::stat(path.c_str(), &status) == 0) return status.st_mode & S_IFMT;
    if (errno == ENOENT) return std::nullopt;
    throw refusal(fmt::format("cannot look at {}: {}", escape(path.native()), describe_errno(errno)));
  }

  void require_file_or_directory(const Path& path, const std::optional<mode_t>& type) const {
    if (!type) throw refusal(fmt::format("{} does not exist", escape(path.native())));
    if (const mode_t mode = *type; !S_ISREG(mode) && !S_ISDIR(mode))
      throw refusal(fmt::format("{} is neither a regular file nor a directory", escape(path.native())));
  }

  [[nodiscard]] bool is_in_target(const Path& path) const { return is_within_any(path, targets_); }

  [[nodiscard]] bool contains_target(const Path& path) const {
    return std::ranges::any_of(targets_, [&](const Path& target) { return is_within(target, path); });
  }

  void require_apart_from_targets(const Path& place) const {
    if (contains_target(place)) {
      throw refusal(fmt::format("{} would be read-only, and the target with it", escape(place.native())),
                    "name only the files and directories that the job does not write to");
    }
    if (std::ranges::any_of(place, [](const Path& name) { return is_hidden_name(name.native()); }))
      throw refusal("canny keeps that name for itself");
  }

  // Returns true if `outer` shows at the place of `inner` just what `inner` would.
  static bool includes(const Input& outer, const Input& inner) {
    if (outer.kind != inner.kind || !is_within(inner.place, outer.place)) return false;
    return inner.source.lexically_relative(outer.source) == inner.place.lexically_relative(outer.place);
  }

  void add(Input input) {
    if (std::ranges::any_of(inputs_, [&](const Input& other) { return includes(other, input); })) return;
    std::erase_if(inputs_, [&](const Input& other) { return includes(input, other); });
    for (const Input& other : inputs_) {
      if (!is_within(input.place, other.place) && !is_within(other.place, input.place)) continue;
      throw refusal(
          fmt::format("{} overlaps {}, where {}{} shows something else", escape(input.place.native()),
                      escape(other.place.native()), prefix_, other.option()),
          "give each input a path of its own, outside the others");
    }
    if (inputs_.size() == max_inputs) {
      throw refusal(fmt::format("a job can have at most {} inputs", max_inputs),
                    "name the directory that holds them instead");
    }
    inputs_.push_back(std::move(input));
  }

  const std::vector<Path>& targets_;
  const std::string& prefix_;
  std::string subject_;  // Each error starts with this option and value.
  std::vector<Input> inputs_;
};

// A place in a target is a new mount point if it is missing, and always with directory capture.
bool is_coverable(const Input& input, bool is_in_target, CaptureMode mode) {
  if (is_in_target && input.is_directory && binds_directory(mode)) return true;
  try {
    check_can_mount_over(input.is_directory ? input.place : input.place.parent_path());
    return true;
  } catch (const IoError& error) {
    return error.code() == ENOENT;
  }
}

Path unused_name_in(const Path& target, std::string name) {
  while (::access((target / name).c_str(), F_OK) == 0) name.insert(0, "local-");
  return target / name;
}

std::string advice_to_stage_in(const Input& input, const Path& target) {
  const Path place = unused_name_in(target, input.place.filename().native());
  const std::string source =
      input.is_staged() ? StageInValue::parse(input.absolute_value).source : input.source.native();
  return fmt::format("show a copy inside the target, and have the job read it there: --canny-stage-in={}",
                     shell_quote(StageInValue{source, place.native()}.text()));
}

}  // namespace

std::vector<Input> plan_inputs(const RunOptions& options, const std::vector<Path>& targets,
                               const std::string& prefix) {
  InputPlanner planner(targets, prefix);
  for (const std::string& value : options.policy.input) planner.add_original(value, options.requested.input);
  for (const std::string& value : options.policy.stage_in) planner.add_staged(value);
  return planner.take();
}

void require_uncovered(const std::vector<Input>& inputs, const Path& directory, const char* option) {
  for (const Input& input : inputs) {
    if (!is_within(directory, input.place)) continue;
    throw Error(ErrorKind::usage,
                fmt::format("the input {} would cover the {} directory {}", escape(input.place.native()),
                            option, escape(directory.native())),
                fmt::format("name a directory outside it with --{} DIR", option));
  }
}

void check_inputs_for_plugin(const std::vector<Input>& inputs, const std::vector<Path>& targets,
                             CaptureMode mode) {
  // No input lies in a target in S3, so the job finds each at its own place.
  const bool is_object_store = is_object_url(targets.front().native());
  for (const Input& input : inputs) {
    if (mode == CaptureMode::side && !is_object_store) {
      throw Error(ErrorKind::usage, fmt::format("--canny-{} cannot go with side capture", input.option()),
                  "use --canny-capture=view");
    }
    if (is_coverable(input, is_within_any(input.place, targets), mode)) continue;
    throw Error(
        ErrorKind::usage,
        fmt::format("the plugin cannot show an input at {}: it covers only a directory that you may write "
                    "to, and your own if it is sticky, or a file in one",
                    escape(input.place.native())),
        is_object_store ? "name a directory of your own as the PLACE, and have the job read it there"
                        : advice_to_stage_in(input, targets.front()));
  }
}

std::vector<std::string> places_in(const std::vector<Input>& inputs, const Path& target) {
  std::vector<std::string> places;
  for (const Input& input : inputs) {
    if (is_within(input.place, target)) places.push_back(input.place.lexically_relative(target).native());
  }
  return places;
}

}  // namespace canny
