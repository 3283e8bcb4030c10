#include "job/process/proc_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "job/process/proc_ids.hpp"
#include "job/text/parse.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

std::string read_all(int fd) {
  std::string bytes;
  std::array<char, 16 * kib> buffer{};
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(fd, buffer.data(), buffer.size()));
    if (count <= 0) return bytes;
    bytes.append(buffer.data(), static_cast<size_t>(count));
  }
}

std::string read_whole_file(const std::string& path) {
  return read_all(Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC)).get());
}

std::string proc_status_field(pid_t pid, const std::string& key) {
  const std::string status = "\n" + read_whole_file("/proc/" + std::to_string(pid_in_proc(pid)) + "/status");
  const std::string label = "\n" + key + ":\t";
  const size_t found = status.find(label);
  if (found == std::string::npos) return {};
  const size_t start = found + label.size();
  return status.substr(start, status.find('\n', start) - start);
}

bool has_signal_in_mask(pid_t pid, const std::string& mask, int number) {
  return (parse_number(proc_status_field(pid, mask), 16) >> static_cast<unsigned>(number - 1) & 1U) != 0;
}

}  // namespace canny
