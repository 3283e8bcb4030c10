#include "txn/export/export_item.hpp"

#include <algorithm>

#include "txn/api/tuning.hpp"

namespace canny {

void read_file_data(const File& file, Extent extent, const DataSink& sink, uint64_t shift) {
  std::string buffer;
  for (const Extent data : file.data_extents(extent)) {
    for (uint64_t at = data.offset; at < data.end(); at += tuning::export_buffer_size) {
      buffer.resize(std::min(tuning::export_buffer_size, data.end() - at));
      buffer.resize(file.read(at, buffer));
      sink(at + shift, buffer);
    }
  }
}

}  // namespace canny
