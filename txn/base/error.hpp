// The exceptions that canny throws. Each says what happened and, where it can, what to do about it.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace canny {

// The values are the program's exit statuses.
enum class Failure { usage = 64, bad_data = 65, io = 74, busy = 75 };

class Error : public std::runtime_error {
 public:
  // Both texts are printed as they are, so names in them have been through escape().
  Error(Failure failure, const std::string& message, std::string hint = {});

  [[nodiscard]] Failure failure() const { return failure_; }
  [[nodiscard]] const std::string& hint() const { return hint_; }

 private:
  Failure failure_;
  std::string hint_;
};

// A failed system call, or a change that a file system would refuse with this errno.
class IoError : public Error {
 public:
  // Reads "cannot ACTION NAME: REASON". The name is raw bytes.
  IoError(int code, std::string_view action, std::string_view name, std::string hint = {});

  [[nodiscard]] int code() const { return code_; }
  [[nodiscard]] bool is_out_of_space() const;

 private:
  int code_;
};

// A wait was cut short on request.
class Cancelled : public Error {
 public:
  Cancelled() : Error(Failure::io, "interrupted") {}
};

// The system's words for an errno.
std::string describe_errno(int code);

}  // namespace canny
