#include "cli/lookup/recorded_checksums.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/lookup/messages.hpp"
#include "cli/lookup/other_endpoint.hpp"
#include "cli/report/json_documents.hpp"
#include "cli/settings/target.hpp"
#include "job/text/print.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/object_url.hpp"
#include "txn/exec/open_target.hpp"

namespace canny {
namespace {

// sha256sum marks a line with a leading backslash if the name has escapes, and it takes "-" for its standard
// input.
std::string sha256sum_line(const Output& file) {
  std::string name;
  for (const char byte : file.path) {
    switch (byte) {
      case '\\': name += "\\\\"; break;
      case '\n': name += "\\n"; break;
      case '\r': name += "\\r"; break;
      default: name += byte;
    }
  }
  return fmt::format("{}{}  {}", name == file.path ? "" : "\\", file.sha256, name == "-" ? "./-" : name);
}

bool lacks_checksum(const Output& file) { return file.sha256.empty(); }

void require_some_checksum(const std::vector<Output>& files, const std::string& id) {
  if (files.empty() || !std::ranges::all_of(files, lacks_checksum)) return;
  throw Error(ErrorKind::usage, fmt::format("transaction {} recorded no checksums", id),
              "next time, add --checksums to the command or --canny-checksums to the job");
}

bool is_known_only_to_objects(const Invocation& invocation, const std::string& name) {
  try {
    return find_all_matches(invocation, name).empty();
  } catch (const OtherEndpoint&) {
    return true;
  }
}

RecordedFiles files_in_metadata(const TargetOptions& options, const std::string& id) {
  const OpenTarget target(options);
  PublishedObjects objects = target.object_store()->published_by(id);
  if (objects.id.empty()) {
    throw Error(
        ErrorKind::usage,
        fmt::format("no object in {} was published by '{}'", escape(options.path.native()), escape(id)),
        "without a receipt, name the transaction by its id, and not by its Slurm job");
  }
  require_some_checksum(objects.files, objects.id);
  const uint64_t unnamed = objects.file_count - std::min<uint64_t>(objects.file_count, objects.files.size());
  return {objects.id, {options.path}, std::move(objects.files), unnamed};
}

}  // namespace

std::vector<Output> published_files(const FoundTransaction& found) {
  if (!found.receipt || !found.receipt->has_ended()) {
    if (!found.stored) throw not_on_target_error(found);
    throw Error(ErrorKind::usage,
                fmt::format("transaction {} has not ended, so its checksums are not final", found.id),
                "see what to do next with: canny status");
  }
  if (found.receipt->outcome != TransactionStatus::committed && !found.receipt->follows_checkpoint)
    throw Error(ErrorKind::usage,
                fmt::format("transaction {} was rolled back, and published nothing", found.id));
  std::vector<Output> files = ReceiptStore(ReceiptStore::Mode::read).outputs(found.id);
  std::erase_if(files, [](const Output& output) { return !output.needs_checksum(); });
  require_some_checksum(files, found.id);
  return files;
}

RecordedFiles find_recorded_files(const Invocation& invocation, const std::string& name) {
  const std::string given = invocation.value("target").value_or("");
  if (is_object_url(given) && !name.empty() && is_known_only_to_objects(invocation, name))
    return files_in_metadata(make_target(invocation.settings, given), extract_id(name));
  const FoundTransaction found = find_transaction(invocation, name);
  if (given.empty() && !invocation.has("in") && found.receipt && has_other_endpoint(*found.receipt))
    throw OtherEndpoint(*found.receipt);
  // Another machine may have committed what this one had held.
  if (found.target.is_object_store() && !found.stored && !found.receipt->has_ended())
    return files_in_metadata(found.target, found.id);
  return {found.id, found.as_receipt().targets(), published_files(found)};
}

int print_checksums(const FoundTransaction& found, OutputFormat format) {
  const std::vector<Output> files = published_files(found);
  Json list = Json::array();
  for (const Output& file : files) {
    if (lacks_checksum(file)) print_message(escape(file.path) + " has no checksum");
    if (format == OutputFormat::json) {
      list.push(Json::object({{"path", escape(file.path)}, {"sha256", text_or_null(file.sha256)}}));
    } else if (!lacks_checksum(file)) {
      print_line(sha256sum_line(file));
    }
  }
  if (format == OutputFormat::json) {
    print_line(
        Json::document({{"id", found.id}, {"target", escape(found.receipt->target.native())}, {"sums", list}})
            .dump());
  }
  return std::ranges::any_of(files, lacks_checksum) ? static_cast<int>(ErrorKind::io) : 0;
}

}  // namespace canny
