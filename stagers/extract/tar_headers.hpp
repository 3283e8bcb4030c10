// Reads from the raw headers of a tar archive what libarchive does not report as GNU tar would.
//
// libarchive skips global pax headers, and gives the fraction of a time before 1970 the wrong sign. It also
// overwrites the mode with the entries of an ACL, which canny does not extract.
#pragma once

#include <cstddef>
#include <string_view>

#include "stagers/extract/archive_reader.hpp"
#include "stagers/extract/pax_records.hpp"

namespace canny {

constexpr size_t tar_block = 512;

// One object serves one archive, and must see the headers of all its members in order.
class TarHeaders {
 public:
  // Corrects the member. `blocks` are the bytes that libarchive consumed to read the member's headers. Throws
  // BadArchive if a pax header is malformed.
  void correct(ArchiveMember& member, std::string_view blocks);

  // Returns the size of the extension headers, such as pax headers, with which `blocks` starts.
  static size_t size_of_extensions(std::string_view blocks);

 private:
  PaxRecords global_;  // As in GNU tar, each global header replaces all records of the previous one.
};

}  // namespace canny
