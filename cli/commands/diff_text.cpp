#include "cli/commands/diff_text.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <cerrno>

#include "job/process/subprocess.hpp"
#include "job/text/format.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/paths.hpp"
#include "txn/export/preview.hpp"

namespace canny {
namespace {

uint64_t size_to_compare(const std::optional<ExportItem>& version) {
  return version && version->attributes.is_file() ? version->attributes.size : 0;
}

// The content of a symlink is its text, as in git.
std::string content_to_compare(const std::optional<ExportItem>& version) {
  if (version && version->attributes.is_symlink()) return version->link_text + '\n';
  std::string content;
  if (size_to_compare(version) > 0)
    read_with_holes(*version, [&](std::string_view bytes) { content += bytes; });
  return content;
}

std::string diff_label(const char* side, const std::optional<ExportItem>& version) {
  if (!version) return "/dev/null";
  return side + std::string(version->path.starts_with('/') ? "" : "/") + version->path;
}

// A file in memory leaves nothing behind if canny is killed.
class DiffInput {
 public:
  explicit DiffInput(std::string_view content) : file_(::memfd_create("canny-diff", MFD_CLOEXEC)) {
    if (!file_ || !write_all(file_.get(), content)) throw IoError(errno, "write", "the input of diff");
  }
  [[nodiscard]] std::string path() const {
    return fmt::format("{}/fd/{}", resolve("/proc/self").native(), file_.get());
  }

 private:
  Descriptor file_;
};

}  // namespace

std::string unified_diff(const std::optional<ExportItem>& before, const std::optional<ExportItem>& after) {
  const std::string old_label = diff_label("a", before);
  const std::string new_label = diff_label("b", after);
  if (std::max(size_to_compare(before), size_to_compare(after)) > tuning::max_diff_size) {
    return fmt::format("Files {} ({}) and {} ({}) are too large to compare\n", old_label,
                       format_size(size_to_compare(before)), new_label, format_size(size_to_compare(after)));
  }
  const std::string old_content = content_to_compare(before);
  const std::string new_content = content_to_compare(after);
  if (old_content == new_content) return "";
  if (old_content.find('\0') != std::string::npos || new_content.find('\0') != std::string::npos)
    return fmt::format("Binary files {} and {} differ\n", old_label, new_label);

  const DiffInput old_file(old_content);
  const DiffInput new_file(new_content);
  const ProgramResult result =
      run_program({"timeout", std::to_string(tuning::max_diff_time.count()), "diff", "-a", "-u", "-L",
                   old_label, "-L", new_label, old_file.path(), new_file.path()},
                  {{"LC_ALL", "C"}});
  constexpr int files_differ = 1;
  constexpr int timed_out = 124;
  if (result.status == files_differ) return result.output;
  if (result.status == timed_out)
    return fmt::format("Files {} and {} differ, and take too long to compare\n", old_label, new_label);
  throw Error(ErrorKind::io, "cannot run diff: " + escape(result.errors),
              "a comparison needs the programs diff and timeout; 'canny cat' prints the new version");
}

std::string escape_for_terminal(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\n\t\\"), text.size());
    result.append(escape(text.substr(0, end))).append(text.substr(end, 1));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return result;
}

}  // namespace canny
