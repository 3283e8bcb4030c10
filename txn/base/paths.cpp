#include "txn/base/paths.hpp"

#include <fmt/core.h>
#include <algorithm>
#include <boost/filesystem/operations.hpp>
#include <cctype>

#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/object_url.hpp"

namespace canny {
namespace {

// Returns the length of `SCHEME://` at the start of the text, or 0.
size_t scheme_length(std::string_view text) {
  const size_t end = text.find("://");
  if (end == std::string_view::npos || std::isalpha(static_cast<unsigned char>(text.front())) == 0) return 0;
  const auto is_in_scheme = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '+'; };
  return std::ranges::all_of(text.substr(0, end), is_in_scheme) ? end + 3 : 0;
}

}  // namespace

void require_local_path(std::string_view path) {
  if (is_object_url(path)) {
    throw Error(ErrorKind::usage, fmt::format("{} is a URL, but a local path is needed here", escape(path)),
                "canny only writes to S3, as the destination of cp and extract or the target of a job; read "
                "and delete objects with a tool such as rclone");
  }
  const std::string_view first = path.substr(0, path.find('/'));
  const size_t scheme = scheme_length(path);
  if (scheme == 0 && first != "s3:" && first != "S3:") return;
  throw Error(
      ErrorKind::usage,
      scheme == 0 ? fmt::format("'{}' lacks a slash after 's3:'", escape(path))
                  : fmt::format("{} URLs are not supported", path.substr(0, scheme)),
      fmt::format("write s3://BUCKET/PREFIX for a target in S3, or ./{} for a local path", escape(path)));
}

Path resolve_target(const Path& path) {
  return is_object_url(path.native()) ? Path(ObjectUrl::parse(path.native()).text()) : resolve(path);
}

Path resolve(const Path& path) {
  require_local_path(path.native());
  const activity::WatchedCall watched;
  if (path.empty()) throw Error(ErrorKind::usage, "a directory's name is empty");
  boost::system::error_code error;
  Path resolved = path.is_absolute() ? Path("/") : boost::filesystem::current_path(error);
  if (error) throw IoError(error.value(), "find", "the working directory");
  for (const Path& component : path.relative_path()) {
    if (component.empty() || component == ".") continue;
    if (component == "..") {
      if (resolved.has_relative_path()) resolved.remove_filename();
      continue;
    }
    resolved /= component;
    if (!boost::filesystem::is_symlink(boost::filesystem::symlink_status(resolved, error))) continue;
    const Path real = boost::filesystem::canonical(resolved, error);
    if (error) throw IoError(error.value(), "follow the symlink", resolved.string());
    resolved = real;
  }
  return resolved;
}

bool is_within(const Path& path, const Path& directory) {
  return std::mismatch(directory.begin(), directory.end(), path.begin(), path.end()).first == directory.end();
}

bool is_within_any(const Path& path, const std::vector<Path>& directories) {
  return std::ranges::any_of(directories, [&](const Path& directory) { return is_within(path, directory); });
}

}  // namespace canny
