// One entry of a transaction's output, and the way to read its bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "txn/base/attributes.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// Receives the data of a file in ascending order. A range that it does not receive is a hole.
using DataSink = std::function<void(uint64_t offset, std::string_view bytes)>;

struct ExportItem {
  std::string path;
  Attributes attributes;
  std::string link_text;
  bool is_complete = true;
  std::function<void(const DataSink&)> read;  // This reads the contents of a regular file.
};

// Gives the sink all data within the extent, with `shift` added to each offset.
void read_file_data(const File& file, Extent extent, const DataSink& sink, uint64_t shift = 0);

}  // namespace canny
