#include "txn/ship/file_creator.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <sys/stat.h>
#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>

#include "txn/base/hidden_names.hpp"

namespace canny {
namespace {

// A file that somebody else has created has another owner. If somebody has linked or renamed one of the
// user's own files to the name, its ctime is later than its mtime.
bool is_new_file(const Attributes& file, uint32_t permissions) {
  return file.is_file() && file.size == 0 && file.links == 1 && file.uid == ::geteuid() &&
         (file.permissions() & ~permissions) == 0 && file.changed == file.modified;
}

}  // namespace

File FileCreator::create(const Directory& parent, const std::string& name, uint32_t permissions) {
  // After a plain create, the client can only guess whether the file is new. If it guesses wrong, it refuses
  // to open a read-only file for writing.
  if ((permissions & S_IWUSR) != 0 && !needs_exclusive_create(parent, name)) {
    {
      File file = parent.open_file(name, O_WRONLY | O_CREAT, permissions);
      // The server has sent these attributes with its reply to the open.
      if (is_new_file(file.metadata().stat(), permissions)) {
        doubts_in_a_row_ = 0;
        return file;
      }
    }
    // A server that maps the user or overrides the mode fails the test each time.
    if (++doubts_in_a_row_ > 1) is_always_exclusive_ = true;
    parent.unlink(name);
  }
  return parent.open_file(name, O_WRONLY | O_CREAT | O_EXCL, permissions);
}

// A server that ignores case, or that normalizes Unicode, takes two names as one. Two workers could then both
// see the file as new, and mix their bytes in it.
bool FileCreator::needs_exclusive_create(const Directory& parent, const std::string& name) {
  const auto is_ascii = [](unsigned char byte) { return byte < 0x80; };
  if (parent.file_system() != FileSystem::nfs || !std::ranges::all_of(name, is_ascii)) return true;
  {
    const MutexLock lock(probe_mutex_);
    if (!has_probed_case_ && root_.at(boost::to_upper_copy(manifest_directory_name(transaction_))).find())
      is_always_exclusive_ = true;
    has_probed_case_ = true;
  }
  return is_always_exclusive_;
}

}  // namespace canny
