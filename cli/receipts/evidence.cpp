#include "cli/receipts/evidence.hpp"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <tuple>
#include <utility>

#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr size_t max_discarded = 10'000;
constexpr size_t max_log_ends = 5;
constexpr size_t max_other_ends = 3;
constexpr uint64_t max_end_bytes = 32 * kib;
// A file may turn out not to be text, so there are more candidates than ends.
constexpr size_t max_candidates = 32;

// Accepts names such as run.log, log.lammps, job.err, stderr.txt and logs/step1.
bool looks_like_log(const Path& path) {
  const auto is_log_word = [](const std::string& word) {
    return word == "log" || word == "logs" || word == "err" || word == "error" || word == "errors" ||
           word == "out" || word == "stderr" || word == "stdout";
  };
  std::string name = boost::to_lower_copy(path.filename().native());
  std::ranges::replace_if(
      name, [](char letter) { return letter == '-' || letter == '_'; }, '.');
  const std::string directory = boost::to_lower_copy(path.parent_path().filename().native());
  return std::ranges::any_of(split(name, '.'), is_log_word) || directory == "log" || directory == "logs";
}

bool is_later(const WrittenFile& one, const WrittenFile& other) {
  return std::tie(one.modified, one.path) > std::tie(other.modified, other.path);
}

void add_candidate(std::vector<WrittenFile>& heap, WrittenFile file) {
  heap.push_back(std::move(file));
  std::ranges::push_heap(heap, is_later);
  if (heap.size() <= max_candidates) return;
  std::ranges::pop_heap(heap, is_later);
  heap.pop_back();
}

// Returns an empty string if the file does not end in text. An end that is cut begins with a whole line.
std::string text_end_of(const WrittenFile& file) {
  std::string end = file.read_end(max_end_bytes + 1);
  if (end.find('\0') != std::string::npos) return "";
  const size_t line = end.find('\n');
  if (end.size() > max_end_bytes) end.erase(0, line < end.size() / 2 ? line + 1 : 1);
  return end;
}

}  // namespace

WrittenVisitor EvidenceCollector::visitor() {
  return {[this](const Output& output) {
            if (evidence_.discarded.size() < max_discarded) evidence_.discarded.push_back(output);
          },
          [this](WrittenFile file) {
            std::vector<WrittenFile>& candidates = looks_like_log(file.path) ? logs_ : others_;
            if (file.size > 0) add_candidate(candidates, std::move(file));
          },
          max_discarded};
}

void EvidenceCollector::take_ends(std::vector<WrittenFile>& candidates, size_t count) {
  std::ranges::sort(candidates, is_later);
  const size_t enough = evidence_.ends.size() + count;
  for (const WrittenFile& file : candidates) {
    if (evidence_.ends.size() == enough) break;
    try {
      if (std::string end = text_end_of(file); !end.empty()) evidence_.ends[file.path] = std::move(end);
    } catch (const Error& error) {
      log::debug("{}", error.what());
    }
  }
  candidates.clear();
}

Evidence EvidenceCollector::finish() {
  take_ends(logs_, max_log_ends);
  take_ends(others_, max_other_ends);
  return std::move(evidence_);
}

}  // namespace canny
