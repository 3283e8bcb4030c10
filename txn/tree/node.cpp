#include "txn/tree/node.hpp"

#include <unistd.h>

#include "txn/base/process.hpp"

namespace canny {

Name* Node::lasting_name() const {
  Name* name = names;
  while (name != nullptr && name->is_temp) name = name->next;
  return name;
}

StagedPlace Node::whereabouts() const {
  if (extras && extras->lies_at) return extras->lies_at;
  return {origin->directory, std::string(origin->text)};
}

const Attributes& Node::version_known_to_job() const {
  const bool is_append = is_edited && !was_overwritten && lasting_name() != nullptr;
  return extras && extras->first_seen && !is_append ? *extras->first_seen : *seen;
}

bool Node::has_lost_bytes() const {
  if (!is_file() || staging.place || staging.rival != no_node) return false;
  return content ? content->bytes(Where::staged) > 0 : !is_old() && attributes.size > 0;
}

Extras& Node::extra() {
  if (!extras) extras = std::make_unique<Extras>();
  return *extras;
}

Content& Node::ranges() {
  if (!content) {
    content = std::make_unique<Content>();
    content->assign({{0, attributes.size}, is_old() ? Where::original : Where::staged});
    content->staged_size = is_old() ? 0 : attributes.size;
  }
  return *content;
}

AttributeChange Node::wanted_attributes() const {
  AttributeChange change;
  if (wanted.permissions) change.permissions = attributes.permissions();
  if (wanted.uid) change.uid = attributes.uid;
  if (wanted.gid) change.gid = attributes.gid;
  if (wanted.accessed) change.accessed = attributes.accessed;
  if (wanted.modified) change.modified = attributes.modified;
  if (extras) change.xattrs = extras->xattr_changes;
  return change;
}

bool Node::may_be_replaced() const {
  if (!is_edited || !was_overwritten || lasting_name() == nullptr || seen->links != 1) return false;
  const uint32_t user = ::geteuid();
  return seen->uid == user && (user == 0 || is_in_group(attributes.gid)) &&
         origin->directory->folder->is_writable;
}

bool Node::will_be_replaced() const { return may_be_replaced() && content->bytes(Where::original) == 0; }

bool Node::defers_attributes() const {
  return (attributes.mode & S_IRWXU) != S_IRWXU || folder->sets_group || folder->sets_acl;
}

}  // namespace canny
