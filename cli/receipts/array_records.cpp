#include "cli/receipts/array_records.hpp"

#include <fmt/core.h>

#include <vector>

#include "cli/report/json.hpp"
#include "cli/report/json_documents.hpp"
#include "job/process/proc_files.hpp"
#include "job/text/parse.hpp"
#include "txn/base/hidden_names.hpp"

namespace canny {
namespace {

constexpr size_t max_files = 1000;
// A reader lists the directory again if a writer has replaced a file in the meantime.
constexpr int max_listings = 20;

// A file's name is `TIME-ARRAY-RANDOM.json`.
std::vector<std::string> files_of(const std::vector<std::string>& names, const std::string& array) {
  std::vector<std::string> files;
  for (const std::string& name : names) {
    const std::vector<std::string> fields = split(name, '-');
    if (fields.size() == 3 && fields[1] == array && name.ends_with(".json")) files.push_back(name);
  }
  return files;
}

TaskSet tasks_from(const Json& text) { return parse_tasks(text.text()).value_or(TaskSet{}); }

std::string encode_record(const ArrayRecord& record) {
  Json resubmissions = Json::object();
  for (const auto& [array, resubmission] : record.resubmissions) {
    resubmissions.set(
        array, Json::object({{"time", resubmission.time}, {"tasks", format_tasks(resubmission.tasks)}}));
  }
  Json restarts = Json::object();
  for (const auto& [task, count] : record.restarts) restarts.set(std::to_string(task), count);
  return Json::document({{"succeeded", format_tasks(record.succeeded)},
                         {"failed", format_tasks(record.failed)},
                         {"restarts", restarts},
                         {"notes", names_to_json(record.notes)},
                         {"origin", record.origin},
                         {"resubmissions", resubmissions}})
      .dump();
}

ArrayRecord record_from(const Json& json) {
  if (json["version"].count() != Json::document()["version"].count()) return {};
  ArrayRecord record{.succeeded = tasks_from(json["succeeded"]),
                     .failed = tasks_from(json["failed"]),
                     .notes = names_from(json["notes"]),
                     .origin = json["origin"].text()};
  const Json restarts = json["restarts"];
  for (const std::string& task : restarts.keys())
    record.restarts[static_cast<uint32_t>(parse_number(task))] = restarts[task].count();
  for (const std::string& array : json["resubmissions"].keys()) {
    const Json each = json["resubmissions"][array];
    record.resubmissions[array] = {static_cast<int64_t>(each["time"].count()), tasks_from(each["tasks"])};
  }
  return record;
}

void unite(ArrayRecord& record, ArrayRecord other) {
  for (const uint32_t task : other.succeeded) record.set_ending(task, true, other.restarts_of(task));
  for (const uint32_t task : other.failed) record.set_ending(task, false, other.restarts_of(task));
  if (!other.notes.empty()) record.notes = std::move(other.notes);
  if (!other.origin.empty()) record.origin = std::move(other.origin);
  record.resubmissions.merge(other.resubmissions);
}

// Returns the files that it could read.
std::vector<std::string> read_into(ArrayRecord& record, const StateDirectory& directory,
                                   std::vector<std::string> files) {
  std::erase_if(files, [&](const std::string& name) {
    const Json json = Json::parse(read_all(directory.open(name).get()));
    unite(record, record_from(json));
    return json.is_null();
  });
  return files;
}

}  // namespace

uint64_t ArrayRecord::restarts_of(uint32_t task) const {
  const auto found = restarts.find(task);
  return found == restarts.end() ? 0 : found->second;
}

void ArrayRecord::set_ending(uint32_t task, bool has_succeeded, uint64_t restart_count) {
  if (restart_count < restarts_of(task)) return;
  if (restart_count > 0) restarts[task] = restart_count;
  (has_succeeded ? failed : succeeded).erase(task);
  (has_succeeded ? succeeded : failed).insert(task);
}

ArrayRecord read_array_record(const StateDirectory& directory, const std::string& array) {
  ArrayRecord record;
  std::vector<std::string> previous;
  for (int listing = 0; listing < max_listings; ++listing) {
    std::vector<std::string> files = files_of(directory.names(), array);
    if (files == previous && listing > 0) break;
    read_into(record, directory, files);
    previous = std::move(files);
  }
  return record;
}

bool add_to_array_record(const StateDirectory& directory, const std::string& array,
                         const ArrayRecord& addition) {
  const std::vector<std::string> names = directory.names();
  ArrayRecord record;
  const std::vector<std::string> replaced = read_into(record, directory, files_of(names, array));
  unite(record, addition);
  const std::string name =
      fmt::format("{:011}-{}-{}.json", Timestamp::now().seconds, array, new_transaction_id());
  if (!directory.write(name, encode_record(record))) return false;
  for (const std::string& each : replaced) directory.remove(each);
  // The oldest files come first.
  for (size_t i = 0; i + max_files <= names.size() - replaced.size(); ++i) directory.remove(names[i]);
  return true;
}

}  // namespace canny
