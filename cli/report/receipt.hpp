// How a transaction ended, in words and in JSON.
#pragma once

#include <exception>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/report/words.hpp"
#include "txn/transaction.hpp"

namespace canny {

// What a command wants to find again later but must not put on shared storage. Any bytes; never printed.
using PrivateNotes = std::map<std::string, std::string>;

// The label of a tool's transaction that commits into a job's. Its value is the id of the job's.
constexpr const char* enclosing_label = "within";

// An exception, as the user is told of it.
struct Mishap {
  std::string message;
  std::string hint;
  int status = 0;
  std::vector<Problem> conflicts;
  std::vector<Problem> lost;
  // Not stored.
  bool rules_out_commit = false;    // what is stalled can only be exported
  bool has_changed_target = false;  // an undo was incomplete

  static Mishap from(const std::exception& error);
};

struct Receipt {
  std::string id;
  Path target;
  JobDescription job;
  std::string host;
  Timestamp began;
  PrivateNotes notes;

  TransactionStatus standing = TransactionStatus::open;
  std::string reason;  // why it ended so, if that is not plain success
  int status = 0;
  std::optional<Mishap> mishap;
  Path saved_in;  // if stalled

  Statistics statistics;
  Duration elapsed{};                   // from the beginning
  Duration waited{};                    // for the final drain and commit
  std::optional<double> shipped_early;  // the fraction that had shipped when the job ended
  CommitReport report;
  std::vector<std::string> incomplete;  // files that an export found unfinished

  // Not stored.
  Path destination;  // what a tool was asked to make or fill, which may lie below the target
  bool is_indexed = true;
  bool is_counted = true;  // whether the statistics cover all of the output
  bool follows_checkpoint = false;
  bool is_undo_incomplete = false;  // as an earlier command found

  // The first failure is the cause, and gives the status. A later one is only mentioned.
  void note_failure(const std::exception& error);
  [[nodiscard]] bool has_ended() const {
    return standing == TransactionStatus::committed || standing == TransactionStatus::rolled_back;
  }
  // A tool that leaves what it was to remove has failed. A job's leftovers are only hidden litter.
  void fail_for_leftovers();
};

// Lines for stderr, without the program's name: the outcome, what it covers, and what to type next.
std::string describe(const Receipt& receipt);
std::string describe(const Mishap& mishap);

// JSON goes to stdout. Words go to stderr: always if something went wrong, otherwise unless canny is quiet.
void print(const Receipt& receipt, Format format);

}  // namespace canny
