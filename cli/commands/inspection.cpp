#include "cli/commands/inspection.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/commands/shared_options.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

std::unique_ptr<TransactionOutput> open_output(const Invocation& invocation, const FoundTransaction& found) {
  if (found.kept_without_manifest)
    return std::make_unique<TransactionOutput>(saved_branches_of(found), found.id);
  return std::make_unique<TransactionOutput>(found.target, found.id, saved_in(invocation, found));
}

// Returns nothing if the working directory has been deleted.
std::optional<Path> from_working_directory(const Path& path) {
  try {
    return resolve(".") / path;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

Inspection::Inspection(const Invocation& invocation, const FoundTransaction& found)
    : reference_(found.reference()),
      targets_(found.as_receipt().targets()),
      output_(open_output(invocation, found)),
      preview_(*output_) {}

bool Inspection::is_known(const Path& path) const {
  const PreviewEntry::State state = preview_.find(path).state;
  return state != PreviewEntry::State::missing && state != PreviewEntry::State::outside;
}

Error Inspection::unknown_path_error(const std::string& operand, const Path& path) const {
  for (const Problem& target : output_->left_out()) {
    if (is_within(path, target.path))
      return {ErrorKind::io,
              fmt::format("cannot look into {}, which {}", escape(target.path), target.reason)};
  }
  const PreviewEntry entry = preview_.find(path);
  const std::string hint = fmt::format("'canny diff {}' lists what the transaction has", reference_);
  if (entry.state == PreviewEntry::State::outside) {
    const std::string subject =
        path.native() == operand
            ? escape(operand)
            : fmt::format("{} leads to {}, which", escape(operand), escape(path.native()));
    return {ErrorKind::usage, subject + " is outside the transaction's targets", hint};
  }
  return {ErrorKind::usage,
          display(path) + (entry.is_partial ? " has not shipped, or does not exist" : " does not exist"),
          hint};
}

std::vector<Path> Inspection::meanings_of(const Path& path, Preview::FollowLast follows) const {
  if (is_object_url(path.native())) return {preview_.resolve(resolve_target(path), follows)};
  if (path.is_absolute()) return {preview_.resolve(path, follows)};
  std::vector<Path> meanings;
  if (const std::optional<Path> local = from_working_directory(path)) {
    const Path resolved = preview_.resolve(*local, follows);
    if (is_within_any(resolved, targets_)) meanings.push_back(resolved);
  }
  const bool starts_with_dots = path.begin()->native() == "." || path.begin()->native() == "..";
  if (starts_with_dots && !meanings.empty()) return meanings;
  for (const Path& target : targets_) {
    meanings.push_back(preview_.resolve(target / path, follows));
    // A relative path that canny has printed is in the first target.
    if (&target == targets_.data() && is_known(meanings.back())) break;
  }
  return meanings;
}

Path Inspection::locate(const std::string& operand, Preview::FollowLast follows) const {
  if (operand.empty()) throw Error(ErrorKind::usage, "a PATH is empty");
  const std::vector<Path> meanings = meanings_of(operand, follows);
  std::optional<Path> chosen;
  for (const Path& meaning : meanings) {
    if (meaning == chosen || !is_known(meaning)) continue;
    if (chosen) {
      throw Error(ErrorKind::usage,
                  fmt::format("{} may mean {} or {}", escape(operand), escape(chosen->native()),
                              escape(meaning.native())),
                  "give the absolute path");
    }
    chosen = meaning;
  }
  if (!chosen) throw unknown_path_error(operand, meanings.front());
  return *chosen;
}

std::vector<Path> Inspection::locate_operands(const Invocation& invocation, size_t first) const {
  std::vector<Path> paths;
  for (size_t i = first; i < invocation.operands.size(); ++i)
    paths.push_back(locate(invocation.operands[i], Preview::FollowLast::no));
  return paths;
}

std::string Inspection::display(const Path& path) const {
  const Path& first = targets_.front();
  return escape((is_within(path, first) ? path.lexically_relative(first) : path).native());
}

}  // namespace canny
