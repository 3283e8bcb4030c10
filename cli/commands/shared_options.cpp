#include "cli/commands/shared_options.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "cli/receipts/receipt_store.hpp"
#include "cli/report/receipt.hpp"
#include "job/text/format.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/paths.hpp"

namespace canny {

CommandOption lookup_option() {
  return {"target", "DIR", "Look for the transaction in DIR or s3://BUCKET/PREFIX, without the index", "t"};
}

CommandOption force_option() {
  return {"force", "", "Take over from an owner on another node that cannot be shown to be dead"};
}

Takeover takeover_of(const Invocation& invocation) {
  return invocation.has("force") ? Takeover::forced : Takeover::if_proven_dead;
}

CommandOption from_option() {
  return {"from", "DIR", "Where a stalled transaction's output is saved, if canny has no record of that"};
}

std::optional<Path> saved_in(const Invocation& invocation, const FoundTransaction& found) {
  if (const std::optional<std::string> given = invocation.value("from")) return resolve(*given);
  if (found.receipt && !found.receipt->saved_in.empty()) return found.receipt->saved_in;
  return std::nullopt;
}

CommandOption directory_option() { return {"target", "DIR", "The same as the operand DIR", "t"}; }

std::optional<std::string> directory_operand(const Invocation& invocation) {
  if (invocation.operands.empty()) return invocation.value("target");
  if (invocation.has("target")) throw Error(ErrorKind::usage, "give either DIR or -t DIR, not both");
  return invocation.operands.front();
}

std::optional<std::string> directory_to_search(const Invocation& invocation) {
  const activity::WatchedCall watched;
  std::optional<std::string> given = directory_operand(invocation);
  if (!given || ::access(given->c_str(), F_OK) == 0 || errno != ENOENT) return given;
  const std::vector<Receipt> matches = ReceiptStore(ReceiptStore::Mode::read).find_by_name(*given);
  if (matches.empty()) return given;
  throw IoError(
      ENOENT, "open", *given,
      fmt::format("{0} takes a directory; for that transaction: canny {0} {1}    or: canny show {2}",
                  invocation.command, shell_quote(matches.back().target.string()), matches.back().id));
}

}  // namespace canny
