// Reading zip archives, as PKWARE's APPNOTE describes them: stored or deflated, with or without its 64-bit fields.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/file.h"

namespace tapewatch::detail {

struct ZipEntry {
  std::string name;
  int64_t offset, packed_bytes, bytes;
  uint32_t checksum;
  int flags, method;
};

std::vector<ZipEntry> list_zip(InputFile& file);

// It checks the checksum when the last byte has been read. Nothing else may read the file meanwhile.
std::unique_ptr<Input> open_member(InputFile& file, const ZipEntry& entry);

}  // namespace tapewatch::detail
