// Gives an entry of the workspace the attributes that the job gave it in its directory.
#pragma once

#include "stagers/directory/location.hpp"
#include "txn/base/attributes.hpp"
#include "txn/storage/handle.hpp"
#include "txn/tree/workspace.hpp"

namespace canny::directory {

// Returns true if a job can have set this extended attribute. The rest, such as security labels, belong to
// the file system.
bool is_set_by_job(const std::string& key, Place place);

// Returns those extended attributes of an entry. `mode` is the entry's mode before canny made it readable.
Xattrs read_job_xattrs(const MetadataHandle& entry, uint32_t mode, Place place);

// Returns false if the file system refuses the change.
bool try_to_apply(const MetadataHandle& entry, const AttributeChange& change);

Xattrs xattrs_in(Workspace& workspace, InodeId id);

// Removes the set-id bits and the capabilities of a regular file. Returns true if it had any. A staged copy
// gets those only after the job has ended, since until then it may get bytes that the kernel would have
// cleared them for.
bool remove_privileges(Attributes& attributes, Xattrs& xattrs);

// Returns the change of owner, group, mode and extended attributes that turns `from` into `to`. It leaves out
// an owner or a group that this process could not set.
AttributeChange difference(const Attributes& from, const Xattrs& from_xattrs, const Attributes& to,
                           const Xattrs& to_xattrs);

// Applies the change, without the extended attributes that the target does not support.
void apply_supported(Workspace& workspace, InodeId id, AttributeChange change);

}  // namespace canny::directory
