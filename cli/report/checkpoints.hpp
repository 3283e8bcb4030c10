// Describes the checkpoints of a job, which are part of its one receipt.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/report/json.hpp"
#include "txn/base/basics.hpp"

namespace canny {

// Holds the counters of Statistics that say what a commit has published.
struct PublishedAmount {
  uint64_t entries = 0;
  uint64_t removed = 0;
  uint64_t bytes = 0;
};

struct Checkpoint {
  Timestamp time;
  std::string file;       // This file has set the checkpoint off, through --checkpoint-on.
  std::string continued;  // --continue has published the transaction with this id.
  PublishedAmount published;
};

struct Checkpoints {
  uint64_t count = 0;
  PublishedAmount published;       // This is the sum over all checkpoints.
  std::vector<Checkpoint> latest;  // These are the last 100 at most, oldest first.

  void add(Checkpoint checkpoint);
};

// Returns a text such as "set off by md.cpt", or an empty string if the job asked for the checkpoint.
std::string describe_cause(const Checkpoint& checkpoint);
// Returns one line for `canny show`, which is empty if there was no checkpoint.
std::string describe(const Checkpoints& checkpoints);

Json to_json(const Checkpoints& checkpoints);
Checkpoints checkpoints_from(const Json& json);

}  // namespace canny
