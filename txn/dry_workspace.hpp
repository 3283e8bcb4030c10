// A workspace without a transaction, for a dry run. It reads the target, and its changes stay in memory.
#pragma once

#include <memory>

#include "txn/api/transaction_options.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

// The caller may change names and attributes, but must write no bytes.
class DryWorkspace : Immovable {
 public:
  explicit DryWorkspace(TransactionOptions options);
  ~DryWorkspace();

  [[nodiscard]] Workspace& workspace();

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace canny
