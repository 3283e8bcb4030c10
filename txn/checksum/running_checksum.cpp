#include "txn/checksum/running_checksum.hpp"

#include "txn/base/basics.hpp"

namespace canny {

bool RunningChecksum::rewind_to(uint64_t offset) {
  if (offset >= length()) return true;
  if (!before_last_page_ || offset != before_last_page_->length()) return false;
  sum_ = *before_last_page_;
  return true;
}

void RunningChecksum::add(uint64_t offset, std::string_view bytes) {
  sum_.add_zeros(offset - length());
  const uint64_t last_page = (offset + bytes.size()) / page_size * page_size;
  if (last_page >= offset) {
    sum_.add(bytes.substr(0, last_page - offset));
    bytes.remove_prefix(last_page - offset);
    before_last_page_ = sum_;
  }
  sum_.add(bytes);
}

}  // namespace canny
