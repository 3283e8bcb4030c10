#include "txn/parts/part.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include "txn/base/log.hpp"
#include "txn/commit/changes.hpp"
#include "txn/parts/handoff.hpp"
#include "txn/work/retry.hpp"
#include "txn/work/tree_walk.hpp"

namespace canny {

Part::Part(RollMember& member, TransactionOptions options)
    : member_(member),
      site_(member.site()),
      transaction_(member.terms().transaction),
      options_(std::move(options)),
      scratch_(options_.scratch / fmt::format("canny-{}-{}", transaction_, member.number()),
               options_.scratch_limit, Scratch::Start::create) {
  options_.first_slot = first_slot_of(member.number());
  options_.is_direct = nullptr;
  Attributes root;
  std::string base;
  persist(site_.target(), [&] {
    root = site_.root().inode().stat();
    base = roll::read_file(member.directory(), roll::base);
  });
  model_ = std::make_unique<Model>(site_, root, options_);
  start_from(Handoff(base, transaction_, scratch_).tree, transaction_, *model_);
  workspace_ = std::make_unique<Workspace>(*model_);

  open_log();
  logbook_ = std::make_unique<Logbook>(model_->tree, *log_);
  shipper_ = std::make_unique<Shipper>(*model_, scratch_, *logbook_, Shipper::Start::part);
  logbook_->report_regularly([this] {
    const TreeLock lock = model_->tree.lock();
    return shipper_->statistics();
  });
}

Part::~Part() { logbook_->fall_silent(); }

// It has the form of a manifest that stays open, and tells a rollback where this part's slots are.
void Part::open_log() {
  const ManifestName name{State::open, site_.me()};
  persist(site_.target(), [&] {
    Directory logs = member_.directory().open_directory(roll::logs);
    logs.open_file(name.text(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR).close();
    logs.sync();  // or a power cut could keep a slot and lose the log that leads to it
    log_ = std::make_unique<Manifest>(site_, transaction_, std::move(logs), name);
  });
  std::string start = manifest_signature();
  encode(Header{transaction_, Timestamp::now(), {}, site_.me().host, scratch_.path().native()}, start);
  log_->append(start);
}

void Part::finish() {
  std::string changes;
  {
    TreeLock lock = model_->tree.lock();
    model_->tree.freeze(lock);
    absorb_originals(*model_, lock);
    shipper_->drain(lock);
    shipper_->stop(lock);
    changes = encode_handoff(model_->tree, transaction_);
  }
  logbook_->fall_silent();
  persist(site_.target(), [&] {
    log_->sync();
    roll::write_file(member_.directory().open_directory(roll::trees), std::to_string(member_.number()),
                     changes);
  });
  log_->close();
}

void Part::discard() {
  logbook_->fall_silent();
  log_->close();
  std::vector<TreeTop> tops;
  const auto add = [&](const StagedPlace& place) {
    if (!place || !place.directory->is_old()) return;
    const NodeId parent = place.directory->id;
    const auto open = [this, parent] {
      TreeLock lock = model_->tree.lock();
      return model_->locator.directory(lock, parent);
    };
    tops.push_back({open, parent, place.name});
  };
  {
    TreeLock lock = model_->tree.lock();
    shipper_->stop(lock);
    model_->tree.for_each([&](const Node& node) {
      add(node.staging.place);
      if (node.staging.destination) add(*node.staging.destination);
    });
  }
  try {
    delete_trees(site_, tops, ReadOnly::override);
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace canny
