#include "stagers/extract/extract.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "stagers/extract/archive_reader.hpp"
#include "stagers/extract/unpacker.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

// Checks that the archive can be read, and returns its size. Returns nullopt if it is not a regular file, as
// with a pipe.
std::optional<uint64_t> size_of_archive(const std::string& path) {
  const activity::WatchedCall watched;
  struct stat status {};
  if (path == "-") {
    if (::isatty(STDIN_FILENO) != 0)
      throw Error(ErrorKind::usage, "standard input is a terminal, not an archive");
    if (::fstat(STDIN_FILENO, &status) != 0) throw IoError(errno, "read", ArchiveInput::name_of(path));
  } else if (::stat(path.c_str(), &status) != 0 || ::access(path.c_str(), R_OK) != 0) {
    throw IoError(errno, "open", path,
                  "every operand is an archive: name members with --member, and the destination with -C");
  }
  if (S_ISDIR(status.st_mode)) throw IoError(EISDIR, "extract", path, "name the destination with -C");
  if (!S_ISREG(status.st_mode)) return std::nullopt;
  return status.st_size;
}

void unpack_archive(const std::string& path, ArchiveInput& input, const Encoding* encoding,
                    const Path& scratch, Unpacker& unpacker) {
  std::optional<ArchiveMember> latest;
  std::string_view relation;
  try {
    const auto reader = ArchiveReader::open(input, encoding, scratch);
    if (const auto count = reader->member_count()) unpacker.check_member_count(*count);
    while (auto member = reader->next_member()) {
      input.check_cancel();
      latest = std::move(member);
      relation = "member";
      unpacker.unpack(*latest, *reader, input);
      relation = "after member";
    }
  } catch (const BadArchive& error) {
    const std::string where = latest ? fmt::format("{} {}: ", relation, escape(latest->name)) : "";
    throw Error(
        ErrorKind::bad_data,
        fmt::format("cannot extract {}: {}{}", escape(ArchiveInput::name_of(path)), where, error.what()),
        error.hint());
  }
}

}  // namespace

ExtractStager::ExtractStager(ExtractOptions options, const std::atomic<bool>& cancel)
    : options_(std::move(options)), cancel_(cancel) {
  // The constructor of Encoding throws if the name is unknown.
  if (options_.encoding) const Encoding known(*options_.encoding);
  if (std::count(options_.archives.begin(), options_.archives.end(), "-") > 1) {
    throw Error(ErrorKind::usage, "standard input can be read only once");
  }
  for (const std::string& path : options_.archives) {
    require_local_path(path);
    const auto size = size_of_archive(path);
    total_bytes_ = size && total_bytes_ ? std::optional(*total_bytes_ + *size) : std::nullopt;
  }
}

void ExtractStager::add_changes(EntrySink& sink, const std::vector<std::string>& destination) {
  std::optional<Encoding> encoding;
  if (options_.encoding) encoding.emplace(*options_.encoding);
  Unpacker unpacker(options_, sink, destination);
  for (const std::string& path : options_.archives) {
    ArchiveInput input(path, cancel_, bytes_read_);
    unpack_archive(path, input, encoding ? &*encoding : nullptr, options_.scratch, unpacker);
  }
  unpacker.finish();
}

std::optional<double> ExtractStager::fraction() const {
  const uint64_t total = total_bytes_.value_or(0);
  if (total == 0) return std::nullopt;
  return std::min(1.0, static_cast<double>(bytes_read_) / static_cast<double>(total));
}

}  // namespace canny
