// Reads the extended attributes that the job has left on an entry of its directory.
#pragma once

#include <string>
#include <unordered_map>

#include "stagers/directory/location.hpp"

namespace canny::directory {

// The last survey may have changed an entry's mode to get access, and a chmod changes the ACL too. This class
// reports the ACL as it was before. Several threads may call read() at once.
class JobXattrs {
 public:
  explicit JobXattrs(Place place) : place_(place) {}

  // A POSIX ACL follows from the earlier mode. An NFSv4 ACL must be read before the chmod, and noted here.
  void note_nfs4_acl(const Attributes& entry, const std::string& value);
  // The entry had the attributes `found` before any such chmod.
  [[nodiscard]] Xattrs read(const MetadataHandle& entry, const Attributes& found) const;

 private:
  const Place place_;
  std::unordered_map<InodeKey, std::string, InodeKey::Hash> nfs4_acls_;
};

}  // namespace canny::directory
