#include "stagers/directory/job_xattrs.hpp"

#include "stagers/directory/attribute_feed.hpp"
#include "txn/base/acl.hpp"

namespace canny::directory {

void JobXattrs::note_nfs4_acl(const Attributes& entry, const std::string& value) {
  nfs4_acls_.try_emplace(InodeKey::of(entry), value);
}

Xattrs JobXattrs::read(const MetadataHandle& entry, const Attributes& found) const {
  Xattrs xattrs = read_job_xattrs(entry, found.mode, place_);
  if (const auto noted = nfs4_acls_.find(InodeKey::of(found)); noted != nfs4_acls_.end())
    xattrs[acl::nfs4_key] = noted->second;
  return xattrs;
}

}  // namespace canny::directory
