// The basic exceptions of canny. Each one has a message that says what happened, and may have a hint that
// says what the user can do. txn/api/transaction_errors.hpp has the exceptions that are specific to
// transactions.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace canny {

// Classifies an error. Each value is the exit status of canny for that class.
enum class ErrorKind { usage = 64, bad_data = 65, io = 74, busy = 75 };

class Error : public std::runtime_error {
 public:
  // The message and the hint are printed unchanged, so the caller must pass any file name through escape().
  Error(ErrorKind kind, const std::string& message, std::string hint = {});

  [[nodiscard]] ErrorKind kind() const { return kind_; }
  [[nodiscard]] const std::string& hint() const { return hint_; }

 private:
  ErrorKind kind_;
  std::string hint_;
};

// Reports a failed system call, or a change that canny refuses with the errno that a file system would give.
class IoError : public Error {
 public:
  // `code` is an errno. The message is "cannot ACTION NAME: REASON". The constructor escapes `name` itself.
  IoError(int code, std::string_view action, std::string_view name, std::string hint = {});

  // Does the same with another REASON than the system's, such as a server's answer. It must be printable.
  IoError(int code, std::string_view action, std::string_view name, std::string reason, std::string hint);
  // Repeats another error, with "in DIRECTORY: " before its message.
  IoError(const IoError& other, std::string_view directory);

  [[nodiscard]] int code() const { return code_; }
  [[nodiscard]] bool is_out_of_space() const;
  // Returns the same error for another action and name, which mean more to the user.
  [[nodiscard]] IoError restated(std::string_view action, std::string_view name) const;

 private:
  int code_;
  std::string own_reason_;  // This is empty if the reason is the system's.
};

// Reports that a wait or a long operation ended early, because the caller asked to cancel it.
class Cancelled : public Error {
 public:
  Cancelled() : Error(ErrorKind::io, "interrupted") {}
};

// Returns the system's message for an errno, like strerror.
std::string describe_errno(int code);

}  // namespace canny
