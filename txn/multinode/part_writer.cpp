#include "txn/multinode/part_writer.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/exec/tree_walk.hpp"
#include "txn/merge/tree_snapshot.hpp"
#include "txn/ship/plan_builder.hpp"

namespace canny {

PartWriter::PartWriter(StepParticipant& member, TransactionOptions options)
    : member_(member),
      target_(member.target()),
      transaction_(member.terms().transaction),
      options_(std::move(options)),
      scratch_(options_.scratch / fmt::format("canny-{}-{}", transaction_, member.number()),
               options_.scratch_limit, Scratch::Start::create) {
  options_.first_slot = first_slot_of(member.number());
  options_.is_direct = nullptr;
  Attributes root;
  std::string base;
  retry_transient(target_.options(), [&] {
    root = target_.root().metadata().stat();
    base = rendezvous::read_file(member.directory(), rendezvous::base);
  });
  context_ = std::make_unique<TreeContext>(target_, root, options_);
  start_from(TreeSnapshot(base, transaction_, scratch_).tree, transaction_, *context_);
  workspace_ = std::make_unique<Workspace>(*context_);

  open_log();
  manifest_writer_ = std::make_unique<ManifestWriter>(context_->tree, *log_);
  shipper_ = std::make_unique<Shipper>(*context_, scratch_, *manifest_writer_, Shipper::Start::part);
  manifest_writer_->start_reporting([this] {
    const TreeLock lock = context_->tree.lock();
    return shipper_->statistics();
  });
}

PartWriter::~PartWriter() { manifest_writer_->stop_reporting(); }

// It has the form of a manifest that stays open, and tells a rollback where this part's slots are.
void PartWriter::open_log() {
  const ManifestName name{State::open, target_.this_process()};
  retry_transient(target_.options(), [&] {
    Directory logs = member_.directory().open_directory(rendezvous::logs);
    logs.open_file(name.text(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR).close();
    logs.sync();  // or a power cut could keep a slot and lose the log that leads to it
    log_ = std::make_unique<Manifest>(target_, transaction_, std::move(logs), name);
  });
  std::string start = manifest_signature();
  encode(
      ManifestHeader{
          transaction_, Timestamp::now(), {}, target_.this_process().host, scratch_.path().native()},
      start);
  log_->append(start);
}

void PartWriter::finish() {
  std::string changes;
  {
    TreeLock lock = context_->tree.lock();
    context_->tree.freeze(lock);
    convert_patches_to_replacements(*context_, lock);
    shipper_->drain(lock);
    shipper_->stop(lock);
    changes = encode_tree_snapshot(context_->tree, transaction_);
  }
  manifest_writer_->stop_reporting();
  retry_transient(target_.options(), [&] {
    log_->sync();
    rendezvous::write_file(member_.directory().open_directory(rendezvous::trees),
                           std::to_string(member_.number()), changes);
  });
  log_->close();
}

void PartWriter::discard() {
  manifest_writer_->stop_reporting();
  log_->close();
  std::vector<WalkRoot> tops;
  const auto add = [&](const StagedLocation& place) {
    if (!place || !place.directory->is_old()) return;
    const InodeId parent = place.directory->id;
    const auto open = [this, parent] {
      TreeLock lock = context_->tree.lock();
      return context_->opener.directory(lock, parent);
    };
    tops.push_back({open, parent, place.name});
  };
  {
    TreeLock lock = context_->tree.lock();
    shipper_->stop(lock);
    context_->tree.for_each([&](const Inode& inode) {
      add(inode.staging.location);
      if (inode.staging.pending_rename) add(*inode.staging.pending_rename);
    });
  }
  try {
    delete_trees(target_, tops, ReadOnly::override);
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace canny
