#include "txn/dry_workspace.hpp"

#include <stdexcept>
#include <utility>

#include "txn/tree/tree_context.hpp"

namespace canny {

class DryWorkspace::Parts final : public ChangeListener {
 public:
  explicit Parts(TransactionOptions options) : options_(std::move(options)) {
    const TreeLock lock(context_.tree);
    context_.tree.set_listener(this);
  }

  [[nodiscard]] Workspace& workspace() { return workspace_; }

  void on_changed(Inode& /*inode*/) override {}
  BlockRef store(TreeLock& /*lock*/, std::string_view& /*bytes*/) override {
    throw std::logic_error("a dry run has written bytes");
  }
  void wait_for_backlog(TreeLock& /*lock*/) override {}
  void quiesce(TreeLock& /*lock*/) override {}
  uint32_t probe_umask(TreeLock& /*lock*/, Inode& /*directory*/) override { return 0; }

 private:
  const TransactionOptions options_;
  OpenTarget target_{options_.target};
  TreeContext context_{target_, target_.root().metadata().stat(), options_};
  Workspace workspace_{context_};
};

DryWorkspace::DryWorkspace(TransactionOptions options)
    : parts_(std::make_unique<Parts>(std::move(options))) {}

DryWorkspace::~DryWorkspace() = default;

Workspace& DryWorkspace::workspace() { return parts_->workspace(); }

}  // namespace canny
