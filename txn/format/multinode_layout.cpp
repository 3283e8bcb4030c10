#include "txn/format/multinode_layout.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace canny {

std::optional<Directory> rendezvous::find_uncached(const Directory& parent, const std::string& name) {
  // On NFS, this stat makes the client forget a cached failure of an earlier lookup.
  if (!parent.metadata().find(Freshness::fresh)) return std::nullopt;
  return parent.find_directory(name);
}

std::string rendezvous::read_file(const Directory& directory, const std::string& name) {
  return directory.open_file(name, O_RDONLY).read_all();
}

void rendezvous::write_file(const Directory& directory, const std::string& name, std::string_view bytes) {
  File file = directory.open_file(name, O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
  file.write(0, bytes);
  file.sync();
  file.close();
}

}  // namespace canny
