// Keeps the copies of --stage-in within the free space of scratch, and within its limit.
#pragma once

#include <optional>

#include "stagers/common/entry_sink.hpp"

namespace canny {

// Counts the disk space that its entries need. Once they no longer fit, it starts no further copy, but goes
// on counting, so that require_room() can give the whole size. The data of an archive cannot be counted
// without reading it, so write() throws at once.
class LimitedSink final : public WorkspaceSink {
 public:
  LimitedSink(Workspace& workspace, Path scratch, std::optional<uint64_t> limit);

  // Throws an Error if the entries so far do not fit. The caller must then discard them.
  void require_room() const;

  InodeInfo make(InodeId directory, std::string_view name, const NewInode& what) override;
  NewFile create(InodeId directory, std::string_view name, const NewInode& what) override;
  void write(const NewFile& file, uint64_t offset, std::string_view bytes) override;
  void fill_from(const NewFile& file, SourceFile source) override;

 private:
  const Path scratch_;
  uint64_t room_ = 0;
  uint64_t block_size_ = 0;
  bool is_room_the_limit_ = false;
  uint64_t needed_ = 0;
  bool is_unpacking_ = false;
};

}  // namespace canny
