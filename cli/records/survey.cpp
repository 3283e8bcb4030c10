#include "cli/records/survey.hpp"

#include <boost/filesystem/operations.hpp>
#include <map>

#include "cli/driver/target.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

using Indexed = std::map<std::string, Receipt>;  // by id

// Not at once: a transaction missing here may be on another node's disk, or too new for this client's cache.
constexpr std::chrono::seconds patience_with_missing = std::chrono::days(7);

std::map<Path, Indexed> index_by_target(const Records& records) {
  std::map<Path, Indexed> targets;
  for (const Receipt& receipt : records.indexed()) targets[receipt.target][receipt.id] = receipt;
  return targets;
}

void add(Survey& survey, const TargetOptions& target, std::vector<StoredTransaction> present,
         Indexed& indexed) {
  for (StoredTransaction& stored : present) {
    Found found{stored.id, target, std::move(stored)};
    if (const auto entry = indexed.extract(found.id)) found.receipt = entry.mapped();
    look_for_kept_output(found);
    survey.found.push_back(std::move(found));
  }
  std::erase_if(indexed, [&](const auto& entry) {
    Found found{entry.first, target, std::nullopt, entry.second};
    look_for_kept_output(found);
    if (found.stored) survey.found.push_back(found);
    return found.stored.has_value();
  });
}

void add_indexed(Survey& survey, const TargetOptions& target, Indexed& indexed, const Records& records) {
  try {
    add(survey, target, transactions_in(target), indexed);
  } catch (const Error& error) {
    if (indexed.empty()) return;  // only the working directory, which need not be readable
    log::warning("{}", error.what());
    survey.status = static_cast<int>(error.failure());
    return;
  }
  for (const auto& [id, missing] : indexed) {
    if (Timestamp::now().seconds - missing.began.seconds > patience_with_missing.count()) records.forget(id);
  }
}

}  // namespace

Survey survey_of(const Settings& settings, const Path& directory, Reach reach) {
  const Records records(Records::Mode::read);
  std::map<Path, Indexed> targets = index_by_target(records);
  const TargetOptions top = make_target(settings, directory);
  Survey survey;
  add(survey, top, list_transactions(top), targets[top.path]);
  for (auto& [path, indexed] : targets) {
    if (reach == Reach::itself || path == top.path || !is_within(path, top.path)) continue;
    add_indexed(survey, make_target(settings, path), indexed, records);
  }
  return survey;
}

Survey survey_all(const Settings& settings) {
  const Records records(Records::Mode::read);
  std::map<Path, Indexed> targets = index_by_target(records);
  boost::system::error_code removed;
  if (const Path here = boost::filesystem::current_path(removed); !removed) targets.try_emplace(here);
  Survey survey;
  for (auto& [path, indexed] : targets) add_indexed(survey, make_target(settings, path), indexed, records);
  return survey;
}

}  // namespace canny
