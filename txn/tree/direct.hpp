// Files that bypass the transaction: each change to one goes to the target at once.
#pragma once

#include "txn/tree/model.hpp"
#include "txn/workspace.hpp"

namespace canny::direct {

// Makes the file, and the directories above it. Null if the transaction has plans for one of those names.
Node* create(Model& model, TreeLock& lock, Node& directory, std::string_view name, const NewNode& what);
std::shared_ptr<const File> open(Model& model, TreeLock& lock, Node& node, Access access);

// Each leaves the node's attributes as the target has them.
void refresh(Model& model, TreeLock& lock, Node& node);
void set_attributes(Model& model, TreeLock& lock, Node& node, const AttributeChange& wanted);
void resize(Model& model, TreeLock& lock, Node& node, uint64_t size);

void unlink(Model& model, TreeLock& lock, Name& name);
// EXDEV if the new name belongs to the transaction.
void rename(Model& model, TreeLock& lock, Name& name, Node& directory, std::string_view new_name);

}  // namespace canny::direct
