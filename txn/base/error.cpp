#include "txn/base/error.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "txn/base/escape.hpp"

namespace canny {

Error::Error(ErrorKind kind, const std::string& message, std::string hint)
    : std::runtime_error(message), kind_(kind), hint_(std::move(hint)) {}

IoError::IoError(int code, std::string_view action, std::string_view name, std::string hint)
    : Error(ErrorKind::io, fmt::format("cannot {} {}: {}", action, escape(name), describe_errno(code)),
            std::move(hint)),
      code_(code) {}

IoError::IoError(int code, std::string_view action, std::string_view name, std::string reason,
                 std::string hint)
    : Error(ErrorKind::io, fmt::format("cannot {} {}: {}", action, escape(name), reason), std::move(hint)),
      code_(code),
      own_reason_(std::move(reason)) {}

IoError::IoError(const IoError& other, std::string_view directory)
    : Error(ErrorKind::io, fmt::format("in {}: {}", escape(directory), other.what()), other.hint()),
      code_(other.code_),
      own_reason_(other.own_reason_) {}

bool IoError::is_out_of_space() const { return code_ == ENOSPC || code_ == EDQUOT; }

IoError IoError::restated(std::string_view action, std::string_view name) const {
  if (own_reason_.empty()) return {code_, action, name};
  return {code_, action, name, own_reason_, hint()};
}

std::string describe_errno(int code) { return std::generic_category().message(code); }

}  // namespace canny
