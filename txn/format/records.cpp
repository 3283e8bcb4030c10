#include "txn/format/records.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/format/codec.hpp"
#include "txn/format/frame.hpp"
#include "txn/format/record_fields.hpp"

namespace canny {
namespace {

enum RecordType : uint8_t {
  header_record = 'H',
  directory_record = 'D',
  output_record = 'O',
  output_log_record = 'L',
  output_restart_record = 'R',
  progress_record = 'G',
  changes_record = 'C',
  plan_record = 'P',
  sync_marker_record = 'S',
  upgrade_record = 'V',
  undo_record = 'u',
  reason_record = 'r',
  conflict_record = 'c',
  job_ending_record = 'e',
  timeline_record = 't',
  checksums_record = 's',
};

constexpr std::string_view file_kind = "manifest";

// Returns true if a sync marker at or after `offset` proves that the bytes at `offset` had been synced.
bool has_sync_marker_after(std::string_view bytes, size_t offset) {
  constexpr size_t max_marker_size = frame_header_size + 10;  // A 64-bit number needs at most 10 bytes.
  for (size_t type_at = bytes.find(sync_marker_record, offset + frame_header_size);
       type_at != std::string_view::npos; type_at = bytes.find(sync_marker_record, type_at + 1)) {
    const size_t start = type_at + 1 - frame_header_size;
    const auto frame = read_frame(bytes.substr(start, max_marker_size));
    if (frame && Decoder(frame->payload, format_version).take<uint64_t>() == start) return true;
  }
  return false;
}

void require_valid(const BranchInfo& branch) {
  Decoder::require(branch.targets.size() <= max_targets &&
                   branch.index < std::max<size_t>(branch.targets.size(), 1));
  for (const TargetIdentity& target : branch.targets) Decoder::require(target.path.starts_with('/'));
}

void add_directory(const DirectoryRecord& directory, ManifestContents& contents) {
  // A parent is logged before its children and never changes, so the records always form a tree.
  Decoder::require(directory.id > root_inode && is_path_component(directory.name));
  Decoder::require(directory.parent == root_inode || contents.directories.contains(directory.parent));
  contents.directories.try_emplace(directory.id, directory).first->second.may_hold_slots |=
      directory.may_hold_slots;
}

void add_output(OutputRecord output, ManifestContents& contents) {
  if (output.parent == no_inode && output.staged_in == no_inode) {
    contents.outputs.erase(output.id);
  } else {
    Decoder::require(output.id > root_inode && is_path_component(output.name) &&
                     output.kind <= OutputKind::moved);
    Decoder::require(output.staged_name.empty() || is_path_component(output.staged_name));
    contents.outputs[output.id] = std::move(output);
  }
}

using Outputs = decltype(ManifestContents::outputs);

// `earlier` holds the outputs from before an R record. They count until the L record that completes the
// restart.
void add_record(const Frame& frame, WithOutputs with_outputs, ManifestContents& contents, Outputs& earlier) {
  Decoder payload(frame.payload, contents.version);
  Decoder::require(contents.header.has_value() != (frame.type == header_record));
  switch (frame.type) {
    case header_record: require_valid(contents.header.emplace(payload.take<ManifestHeader>()).branch); break;
    case directory_record: add_directory(payload.take<DirectoryRecord>(), contents); break;
    case output_record:
      if (with_outputs == WithOutputs::yes) add_output(payload.take<OutputRecord>(), contents);
      break;
    case output_restart_record:
      contents.outputs.merge(earlier);
      earlier = std::exchange(contents.outputs, {});
      break;
    case output_log_record:
      earlier.clear();
      contents.output_log = payload.take<std::string>();
      if (!contents.output_log.empty()) contents.outputs.clear();
      Decoder::require(contents.output_log.empty() || is_path_component(contents.output_log));
      break;
    case progress_record: contents.progress = payload.take<ProgressRecord>(); break;
    case changes_record: contents.changes.emplace(payload.take<Plan>()).validate(contents.header->id); break;
    case plan_record:
      contents.plan.emplace(payload.take<Plan>()).validate(contents.header->id);
      contents.undo_history.note_plan();
      contents.checksums.reset();
      break;
    case checksums_record: payload.get(contents.checksums.emplace()); break;
    case undo_record: contents.undo_history.note_undo(payload.take<std::vector<TimeChange>>()); break;
    case reason_record: contents.reason = payload.take<std::string>(); break;
    case conflict_record: contents.conflict = payload.take<ConflictRecord>(); break;
    case job_ending_record: contents.job_ending = payload.take<JobEnding>(); break;
    case timeline_record:
      for (const TimelineSample& sample : payload.take<std::vector<TimelineSample>>())
        contents.timeline.add(sample);
      break;
    case upgrade_record: contents.version = 2; break;
    case sync_marker_record: break;
    default: skip_unknown(frame);
  }
}

}  // namespace

void encode(const ManifestHeader& header, std::string& bytes) { append_frame(bytes, header_record, header); }
void encode(const DirectoryRecord& directory, std::string& bytes) {
  append_frame(bytes, directory_record, directory);
}
void encode(const OutputRecord& output, std::string& bytes) { append_frame(bytes, output_record, output); }
void encode(const std::vector<TimelineSample>& samples, std::string& bytes) {
  append_frame(bytes, timeline_record, samples);
}
void encode(const ProgressRecord& progress, std::string& bytes) {
  append_frame(bytes, progress_record, progress);
}
void encode(const ConflictRecord& conflict, std::string& bytes) {
  append_frame(bytes, conflict_record, conflict);
}

void encode_reason(const std::string& reason, std::string& bytes) {
  append_frame(bytes, reason_record, reason);
}

void encode(JobEnding ending, std::string& bytes) { append_frame(bytes, job_ending_record, ending); }

void encode_changes(const Plan& changes, std::string& bytes) { append_frame(bytes, changes_record, changes); }
void encode_plan(const Plan& plan, std::string& bytes) { append_frame(bytes, plan_record, plan); }
void encode_undo(const std::vector<TimeChange>& changes, std::string& bytes) {
  append_frame(bytes, undo_record, changes);
}

void encode_checksums(const std::map<std::string, std::string>& checksums, std::string& bytes) {
  append_frame(bytes, checksums_record, checksums);
}

void encode_output_restart(std::string& bytes) { append_frame(bytes, output_restart_record, 0); }

void encode_output_log(const std::string& name, std::string& bytes) {
  append_frame(bytes, output_log_record, name);
}

void encode_sync_marker(uint64_t offset, std::string& bytes) {
  append_frame(bytes, sync_marker_record, offset);
}

void encode_upgrade(std::string& bytes) { append_frame(bytes, upgrade_record, 2); }

std::string manifest_signature() { return signature_of(file_kind); }

ManifestContents decode_manifest(std::string_view bytes, WithOutputs with_outputs) {
  ManifestContents contents{.version = version_of(file_kind, bytes)};
  if (contents.version != 0) {
    contents.length = signature_of(file_kind, contents.version).size();
    Outputs earlier;
    while (const auto frame = read_frame(bytes.substr(contents.length))) {
      add_record(*frame, with_outputs, contents, earlier);
      contents.length += frame->size();
    }
    contents.outputs.merge(earlier);
  }
  if (has_sync_marker_after(bytes, contents.length)) {
    throw Error(ErrorKind::bad_data, fmt::format("it is damaged at byte {}", contents.length));
  }
  return contents;
}

Output output_of(const OutputRecord& record, std::string path) {
  return {std::move(path),   record.kind,          record.mode & S_IFMT, record.size,   record.complete,
          record.shipped_at, record.transfer_time, record.hedged,        record.sha256, record.old_path};
}

}  // namespace canny
