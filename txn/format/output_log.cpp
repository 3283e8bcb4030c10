#include "txn/format/output_log.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

constexpr const char* name_log = "names";

// The file is closed each time, because NFS could not remove the manifest's directory while it is open.
void write_and_close(File file, uint64_t offset, std::string_view bytes) {
  file.write(offset, bytes);
  file.sync();
  file.close();
}

// A missing log is empty.
std::string read_log(const Directory& directory, const std::string& name) {
  std::string bytes;
  const auto read = [&] { bytes = directory.open_file(name, O_RDONLY).read_all(); };
  // If the owner replaces the log while another NFS client reads it, that client gets ESTALE once.
  if (!ignore_missing(read)) ignore_missing(read);
  return bytes;
}

}  // namespace

void replace_output_log(const Directory& directory, const std::string& name, std::string_view bytes) {
  const std::string next = name + std::string(unfinished_output_log_suffix);
  write_and_close(directory.open_file(next, O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR), 0, bytes);
  directory.rename(next, directory, name);
  directory.sync();
}

void append_to_output_log(const Directory& directory, const std::string& name, uint64_t offset,
                          std::string_view bytes) {
  write_and_close(directory.open_file(name, O_WRONLY), offset, bytes);
}

void replace_name_log(const Directory& directory, std::string_view bytes) {
  replace_output_log(directory, name_log, bytes);
}

void add_name_log(const Directory& directory, ManifestContents& contents) {
  ManifestContents log;
  try {
    log = decode_manifest(read_log(directory, name_log), WithOutputs::yes);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  contents.directories.merge(log.directories);
  contents.outputs.merge(log.outputs);
  // The records that remain are of files that also have data, which the manifest describes.
  for (auto& [id, record] : log.outputs) contents.outputs.at(id).old_path = std::move(record.old_path);
}

void add_output_log(const Directory& directory, WithOutputs with_outputs, ManifestContents& contents) {
  if (contents.output_log.empty()) return;
  ManifestContents log;
  try {
    log = decode_manifest(read_log(directory, contents.output_log), with_outputs);
  } catch (const Error&) {
    if (with_outputs == WithOutputs::yes) throw;
  }
  contents.outputs.merge(log.outputs);
  contents.directories.merge(log.directories);
  if (log.progress.time > contents.progress.time) contents.progress = log.progress;
}

}  // namespace canny
