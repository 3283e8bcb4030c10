// What a manifest holds. doc/manifest.md gives the bytes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "txn/manifest/plan.hpp"
#include "txn/report.hpp"

namespace canny {

struct Header {
  std::string id;
  Timestamp began;
  JobDescription job;
  std::string host;
  std::string scratch;
  bool made_target = false;
};

// A directory that existed before, at the place it had then.
struct DirectoryRecord {
  NodeId id = no_node;
  NodeId parent = no_node;
  std::string name;
  bool holds_slots = false;  // synced before the first slot appears there, so that a rollback finds them all
};

// An output as it stands on the target. A later record for the same node replaces it.
struct OutputRecord {
  NodeId id = no_node;
  NodeId parent = no_node;  // none if the output was withdrawn
  std::string name;
  NodeId staged_in = no_node;
  bool in_slot = false;  // or else under its name
  uint32_t type = 0;
  uint64_t size = 0;
  bool existed = false;
  bool is_patch = false;  // holds only what changed
  bool complete = false;
  Duration shipped_at{};
  Duration transfer_time{};
  bool hedged = false;
};

struct ProgressRecord {
  Timestamp time;
  Statistics statistics;
};

// Each appends one framed record.
void encode(const Header& header, std::string& bytes);
void encode(const DirectoryRecord& directory, std::string& bytes);
void encode(const OutputRecord& output, std::string& bytes);
void encode(const ProgressRecord& progress, std::string& bytes);
// What the job changed, as of `ready`.
void encode_changes(const Plan& changes, std::string& bytes);
// What one attempt to commit does about it.
void encode_plan(const Plan& plan, std::string& bytes);
// Says that all bytes before `offset`, where this record lies, were synced before it was written.
void encode_seal(uint64_t offset, std::string& bytes);

// The line that a manifest starts with.
std::string manifest_signature();

// Outputs are by far the most records, and only reports need them.
enum class WithOutputs { no, yes };

struct ManifestContents {
  std::optional<Header> header;  // none if its writer died before the first sync
  std::map<NodeId, DirectoryRecord> directories;
  std::map<NodeId, OutputRecord> outputs;
  ProgressRecord progress;
  std::optional<Plan> changes;
  std::optional<Plan> plan;  // of the latest attempt
  uint64_t length = 0;       // without a torn tail
};

// Ignores a torn tail. Damage elsewhere, or a newer version, is an Error with Failure::bad_data.
ManifestContents decode_manifest(std::string_view bytes, WithOutputs with_outputs);

}  // namespace canny
