#include "cli/lookup/tree_listing.hpp"

#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

#include "cli/lookup/lookup.hpp"
#include "cli/lookup/messages.hpp"
#include "cli/lookup/tree_search.hpp"
#include "cli/settings/target.hpp"
#include "job/process/account.hpp"
#include "job/process/as_user.hpp"
#include "job/text/format.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/paths.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

using Paths = std::set<Path>;

Duration patience_of(const Settings& settings) {
  return settings.give_up_after.value_or(std::chrono::minutes(1));
}

// The two kinds of work send lines of JSON, each about one "path".

void search(const Settings& settings, const Paths& paths, const LineSink& send) {
  constexpr unsigned default_workers = 32;
  const auto about = [](const Path& path) { return Json::object({{"path", escape(path.native())}}); };
  search_for_transactions(
      {paths.begin(), paths.end()},
      std::min(default_workers, settings.limits.workers.value_or(default_workers)), patience_of(settings),
      {.found = [&](const Path& path, const std::string& id,
                    uint32_t uid) { send(about(path).set("id", id).set("uid", uid).dump()); },
       .unreadable =
           [&](const Path& path, const std::string& reason, std::optional<uint32_t> owner) {
             send(about(path).set("error", reason).set("uid", owner ? Json(*owner) : Json()).dump());
           },
       .progress = [&] { send(""); }});
}

void read_targets(const Settings& settings, const Paths& paths, const ReceiptStore* store,
                  const LineSink& send) {
  for (const Path& path : paths) {
    Json line = Json::object({{"path", escape(path.native())}});
    try {
      const TargetOptions target = make_target(settings, path);
      if (target.path != path) throw IoError(ELOOP, "open", path.native());
      Json transactions = Json::array();
      std::vector<StoredTransaction> all;
      ignore_missing([&] { all = list_transactions(target); });
      for (const StoredTransaction& stored : all)
        transactions.push(to_json(store != nullptr ? with_receipt(target, stored, *store)
                                                   : FoundTransaction{stored.id, target, stored}));
      line.set("transactions", transactions);
    } catch (const Error& error) {
      line.set("error", error.what());
    }
    send(line.dump());
  }
}

bool is_id(const std::string& text) { return transaction_id_of(manifest_directory_name(text)) == text; }

class TreeLister {
 public:
  TreeLister(const Settings& settings, Path top) : settings_(settings), top_(std::move(top)) {}

  TreeListing run() {
    to_search_[::geteuid()].insert(top_);
    while (!to_search_.empty()) {
      const auto task = to_search_.extract(to_search_.begin());
      search_as(task.key(), task.mapped());
    }
    for (const auto& [uid, paths] : to_read_) read_as(uid, paths);
    for (auto& [key, transaction] : transactions_) listing_.transactions.push_back(std::move(transaction));
    return std::move(listing_);
  }

 private:
  // Passes on only the lines about paths in the tree.
  LineSink parser_for(std::function<void(const Path&, const Json&)> receive) const {
    return [this, receive = std::move(receive)](const std::string& text) {
      if (text.empty()) return;
      const Json line = Json::parse(text);
      const Path path = unescape(line["path"].text());
      if (is_within(path, top_) && std::ranges::count(path, "..") == 0) receive(path, line);
    };
  }

  // An ordinary user's search runs in a child too, because a server may hang it.
  void search_as(uint32_t uid, const Paths& paths) {
    const std::string failure = run_as_user(
        uid, patience_of(settings_), [&](const LineSink& send) { search(settings_, paths, send); },
        parser_for([&](const Path& path, const Json& line) { note_search_result(uid, path, line); }));
    if (failure.empty()) return;
    for (const Path& path : paths) listing_.unreadable[path] = "the search did not finish: " + failure;
  }

  void note_search_result(uint32_t searcher, const Path& path, const Json& line) {
    const auto uid = static_cast<uint32_t>(line["uid"].count());
    if (line["error"].is_null()) {
      to_read_[is_root_ ? uid : searcher].insert(path);
      // This row stays if the manifest cannot be read.
      if (const std::string id = line["id"].text(); is_id(id)) {
        const FoundTransaction unread{id, {.path = path}, StoredTransaction{.id = id, .uid = uid}};
        transactions_.insert_or_assign({path, id}, to_json(unread).set("state", "unreadable"));
      }
    } else if (is_root_ && !line["uid"].is_null() && uid != searcher && handed_over_.insert(path).second) {
      to_search_[uid].insert(path);
    } else {
      listing_.unreadable[path] = line["error"].text();
    }
  }

  void read_as(uint32_t uid, const Paths& paths) {
    Paths unanswered = paths;
    const LineSink receive = parser_for([&](const Path& path, const Json& line) {
      if (unanswered.erase(path) > 0) note_target(uid, path, line);
    });
    if (!is_root_) {
      const ReceiptStore store(ReceiptStore::Mode::read);
      read_targets(settings_, paths, &store, receive);
      return;
    }
    const std::string failure = run_as_user(
        uid, patience_of(settings_),
        [&](const LineSink& send) { read_targets(settings_, paths, nullptr, send); }, receive);
    for (const Path& path : unanswered) listing_.unreadable[path] = failure;
  }

  void note_target(uint32_t reader, const Path& path, const Json& line) {
    if (!line["error"].is_null()) {
      listing_.unreadable[path] = line["error"].text();
      return;
    }
    // A child speaks only for its own user. A transaction that it does not list has ended since the search.
    const auto is_readers = [&](const Json& transaction) {
      return !is_root_ || transaction["uid"].count() == reader;
    };
    for (auto row = transactions_.lower_bound({path, ""});
         row != transactions_.end() && row->first.first == path;)
      row = is_readers(row->second) ? transactions_.erase(row) : std::next(row);
    for (Json transaction : line["transactions"].items()) {
      const std::string id = transaction["id"].text();
      if (!is_id(id) || !is_readers(transaction)) continue;
      transaction.set("target", escape(path.native()));
      if (is_root_) transaction.set("next", command_for_root(reader, path, transaction["state"].text()));
      transactions_.try_emplace({path, id}, transaction);
    }
  }

  // Root may paste this command, so no part of it comes from the child. Held output is for its user to decide
  // about.
  static Json command_for_root(uint32_t uid, const Path& target, const std::string& state) {
    if (state != "dead" && state != "half_published" && state != "cleaning") return {};
    const std::string user = user_name(uid);
    const bool has_name = user != std::to_string(uid);
    return "sudo -u " + shell_quote(has_name ? user : '#' + user) + " canny recover " +
           shell_quote(target.native());
  }

  const Settings& settings_;
  const Path top_;
  const bool is_root_ = ::geteuid() == 0;
  std::map<uint32_t, Paths> to_search_;  // The key is the user who must do the work.
  std::map<uint32_t, Paths> to_read_;
  Paths handed_over_;  // These directories have been given to their owners, so a second refusal is final.
  std::map<std::pair<Path, std::string>, Json> transactions_;  // The key is the target and the id.
  TreeListing listing_;
};

}  // namespace

TreeListing list_tree(const Settings& settings, const Path& top) { return TreeLister(settings, top).run(); }

}  // namespace canny
