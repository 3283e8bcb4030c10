#include "job/supervisor/seeding.hpp"

#include <fmt/core.h>

#include <sys/stat.h>
#include <algorithm>
#include <utility>

#include "job/capture/mount_table.hpp"
#include "job/slurm/path_pattern.hpp"
#include "job/text/format.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

using Cause = SeedRefusal::Cause;

constexpr size_t max_entries_named = 5;

SeedOptions seed_options(const JobPlan& plan, const TransactionOptions& options) {
  const Path& target = options.target.path;
  SeedOptions seed{.logs = stream_files(plan, target),
                   .inputs = {options.inputs.begin(), options.inputs.end()},
                   .limit = options.scratch_limit};
  const auto own = std::ranges::find(plan.targets, target, &TargetPlan::path);
  if (own->is_linked) seed.is_direct = [own](const std::string& path) { return own->is_linked(path, false); };
  for (const MountEntry& mount : MountEntry::all()) {
    if (mount.point != target && is_within(mount.point, target))
      seed.mounts.insert(mount.point.lexically_relative(target).native());
  }
  return seed;
}

// A step that is repeated counts twice, so the copied amounts may exceed the totals.
Statistics statistics_of(const SeedProgress& progress) {
  Statistics statistics;
  statistics.entries = progress.total_entries;
  statistics.bytes = progress.total_bytes;
  statistics.backlog_entries = statistics.entries - std::min<uint64_t>(statistics.entries, progress.entries);
  statistics.backlog_bytes = statistics.bytes - std::min<uint64_t>(statistics.bytes, progress.bytes);
  return statistics;
}

// Words a refusal in the options of the command that the user has typed.
class Explanation {
 public:
  Explanation(const JobPlan& plan, const Path& target, const SeedRefusal& refusal)
      : target_(target),
        refusal_(refusal),
        is_plugin_(plan.task.has_value()),
        is_local_(plan.capture == CaptureMode::local),
        has_several_targets_(plan.targets.size() > 1) {}

  [[nodiscard]] Error error() const {
    const std::string start = fmt::format("{} capture cannot copy in {}: ", is_local_ ? "local" : "shared",
                                          escape(target_.native()));
    if (refusal_.cause == Cause::entry) {
      const SeedRefusal::Entry& entry = refusal_.entries.front();
      const std::string input = input_for(entry);
      const std::string as_input = input.empty() ? ""
                                                 : fmt::format("if the job only reads {}, add {}; or ",
                                                               escape(input), input_option(input));
      return {ErrorKind::usage, start + escape(entry.path) + " " + refusal_.what(),
              as_input + "move that entry away; or " + other_mode()};
    }
    std::string largest;
    std::string options;
    const std::vector<SeedRefusal::Entry> named = entries_to_name();
    for (const SeedRefusal::Entry& entry : named) {
      largest += fmt::format("{} {} ({})", largest.empty() ? "; the largest entries are" : ",",
                             escape(entry.path), size_of(entry));
      options += " " + input_option(entry.path);
    }
    if (weight_of(refusal_.entries) - weight_of(named) > refusal_.limit && refusal_.limit > 0) {
      return {
          ErrorKind::usage, start + excess() + largest,
          "even without those it has too much; move what the job only reads into one directory and name that "
          "as an input, or " +
              other_mode()};
    }
    return {ErrorKind::usage, start + excess() + largest,
            options.empty() ? other_mode()
                            : fmt::format("if the job only reads them, add{}; or {}", options, other_mode())};
  }

 private:
  [[nodiscard]] bool counts_entries() const { return refusal_.cause == Cause::too_many_entries; }

  [[nodiscard]] std::string excess() const {
    if (counts_entries()) return fmt::format("it has more than {} entries", format_count(refusal_.limit));
    if (refusal_.cause == Cause::too_many_bytes) return "it holds more than " + format_size(refusal_.limit);
    const std::string room = refusal_.limit > 0 ? ", which has room for " + format_size(refusal_.limit) : "";
    return (is_local_ ? "a copy does not fit in scratch" : "a copy does not fit on the target") + room;
  }

  // The listing stops at the limit of entries, so there may be more.
  [[nodiscard]] std::string size_of(const SeedRefusal::Entry& entry) const {
    return counts_entries() ? "at least " + format_counted(entry.entries, "entry", "entries")
                            : format_size(entry.bytes);
  }

  [[nodiscard]] uint64_t weight_of(const std::vector<SeedRefusal::Entry>& entries) const {
    uint64_t weight = 0;
    for (const SeedRefusal::Entry& entry : entries) weight += counts_entries() ? entry.entries : entry.bytes;
    return weight;
  }

  // Returns as many entries as must go for the rest to be accepted. But it returns only a few.
  [[nodiscard]] std::vector<SeedRefusal::Entry> entries_to_name() const {
    uint64_t rest = weight_of(refusal_.entries);
    std::vector<SeedRefusal::Entry> named;
    for (const SeedRefusal::Entry& entry : refusal_.entries) {
      if (named.size() == max_entries_named || (!named.empty() && rest <= refusal_.limit)) break;
      named.push_back(entry);
      rest -= weight_of({entry});
    }
    return named;
  }

  // The plugin binds only what the user can read, and a file only in a directory that the user can write to.
  // That is certain only of the target itself.
  [[nodiscard]] bool can_be_input(const SeedRefusal::Entry& entry) const {
    if (entry.type != S_IFDIR && entry.type != S_IFREG) return false;
    return !is_plugin_ ||
           (entry.is_readable && (entry.type == S_IFDIR || !Path(entry.path).has_parent_path()));
  }

  // Returns the entry or its directory, or an empty string if neither can be an input. The plugin binds no
  // directory that has a mount below it.
  [[nodiscard]] std::string input_for(const SeedRefusal::Entry& entry) const {
    if (is_plugin_ && entry.is_closed_mount) return "";
    return can_be_input(entry) ? entry.path : Path(entry.path).parent_path().native();
  }

  [[nodiscard]] std::string input_option(const std::string& below) const {
    const std::string path = (target_ / below).native();
    return is_plugin_ ? "--canny-input=" + shell_quote(literal_pattern(path))
                      : "--input " + shell_quote(path);
  }

  [[nodiscard]] std::string other_mode() const {
    if (!is_local_ && has_several_targets_) return "ask for one node, and use --canny-capture=view";
    if (!is_local_) return "add --canny-capture=per-node, if no two nodes write to the same file";
    return is_plugin_ ? "use --canny-capture=view" : "use --capture=view";
  }

  const Path& target_;
  const SeedRefusal& refusal_;
  const bool is_plugin_;
  const bool is_local_;
  const bool has_several_targets_;
};

}  // namespace

std::unique_ptr<DirectoryStager> seed_job_directory(const JobPlan& plan, const TransactionOptions& options,
                                                    Transaction& transaction,
                                                    std::function<void()> on_limit) {
  SeedProgress progress;
  SeedOptions seed = seed_options(plan, options);
  seed.progress = &progress;
  std::unique_ptr<DirectoryStager> stager;
  try {
    plan.front_end.show_seeding(
        [&] { return statistics_of(progress); },
        [&] { stager = std::make_unique<DirectoryStager>(transaction, seed, std::move(on_limit)); });
  } catch (const SeedRefusal& refusal) {
    throw Explanation(plan, options.target.path, refusal).error();
  }
  return stager;
}

}  // namespace canny
