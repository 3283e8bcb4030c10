#include "txn/multinode/part_writer.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <utility>
#include <vector>

#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/exec/tree_walk.hpp"
#include "txn/merge/tree_snapshot.hpp"
#include "txn/ship/plan_builder.hpp"

namespace canny {

PartWriter::PartWriter(StepParticipant& participant, TransactionOptions options)
    : participant_(participant),
      target_(participant.target()),
      transaction_(participant.parameters().transaction),
      options_(std::move(options)),
      scratch_(options_.scratch / fmt::format("canny-{}-{}", transaction_, participant.part_number()),
               options_.scratch_limit, Scratch::Start::create) {
  options_.checksums = false;  // A part does not pass checksums on, so the coordinator reads the files.
  options_.first_slot = first_slot_of(participant.part_number());
  Attributes root;
  std::string base;
  retry_transient(target_.options(), [&] {
    root = target_.root().metadata().stat();
    base = rendezvous::read_file(participant.directory(), rendezvous::base_snapshot_file);
  });
  context_ = std::make_unique<TreeContext>(target_, root, options_);
  load_base(TreeSnapshot(base, transaction_, scratch_).tree, transaction_, *context_);
  workspace_ = std::make_unique<Workspace>(*context_);
  workspace_->begin_step();

  open_log();
  manifest_writer_ = std::make_unique<ManifestWriter>(context_->tree, *log_);
  shipper_ = std::make_unique<Shipper>(*context_, scratch_, *manifest_writer_, ShipperMode::part);
  manifest_writer_->start_reporting([this] {
    const TreeLock lock(context_->tree);
    return shipper_->statistics();
  });
}

PartWriter::~PartWriter() { manifest_writer_->stop_reporting(); }

// The log tells a rollback where this part's slots are. It has the format of a manifest, and its state is
// always `open`.
void PartWriter::open_log() {
  const ManifestName name{ManifestState::open, target_.this_process()};
  retry_transient(target_.options(), [&] {
    Directory logs = participant_.directory().open_directory(rendezvous::part_log_directory);
    logs.open_file(name.text(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR).close();
    // Without this sync, a power cut could keep a slot but lose the log that leads to it.
    logs.sync();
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
  std::string direct_paths;
  {
    TreeLock lock(context_->tree);
    context_->tree.freeze(lock);
    convert_patches_to_replacements(*context_, lock);
    shipper_->drain(lock);
    shipper_->stop(lock);
    changes = encode_tree_snapshot(context_->tree, transaction_);
    for (const std::string& path : context_->tree.direct_changes.paths()) direct_paths += path + '\0';
  }
  manifest_writer_->stop_reporting();
  retry_transient(target_.options(), [&] {
    log_->sync();
    const Directory trees = participant_.directory().open_directory(rendezvous::part_snapshot_directory);
    if (!direct_paths.empty())
      rendezvous::write_file(trees, rendezvous::direct_paths_file(participant_.part_number()), direct_paths);
    rendezvous::write_file(trees, std::to_string(participant_.part_number()), changes);
  });
  log_->close();
}

void PartWriter::discard() {
  manifest_writer_->stop_reporting();
  log_->close();
  std::vector<WalkRoot> roots;
  // Only entries in old directories are listed. All others are below those entries.
  const auto add = [&](const StagedLocation& location) REQUIRES(tree_mutex) {
    if (!location || !location.directory->is_old()) return;
    const InodeId parent = location.directory->id;
    const auto open = [this, parent] {
      TreeLock lock(context_->tree);
      return context_->opener.directory(lock, parent);
    };
    roots.push_back({open, parent, location.name});
  };
  {
    TreeLock lock(context_->tree);
    shipper_->stop(lock);
    context_->tree.for_each_touched([&](const Inode& inode) REQUIRES(tree_mutex) {
      add(inode.staging.location);
      if (inode.staging.pending_rename) add(*inode.staging.pending_rename);
    });
  }
  try {
    delete_trees(target_, roots, OnUnwritableDirectory::override);
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace canny
