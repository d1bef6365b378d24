// Reading zip archives, as PKWARE's APPNOTE describes them: stored or deflated, with or without its 64-bit fields.
#pragma once

#include <initializer_list>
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

// Writes without compression, as numpy.savez does. Sizes always have 64 bits, so there is one form.
class ZipWriter {
 public:
  explicit ZipWriter(const std::string& path) : file_(path) {}

  // The name is UTF-8.
  void add(const std::string& name, std::initializer_list<std::string_view> pieces);
  void commit();

 private:
  OutputFile file_;
  std::string directory_;
  uint64_t offset_ = 0, members_ = 0;
};

}  // namespace tapewatch::detail
