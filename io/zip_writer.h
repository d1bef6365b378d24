// Writes a zip archive without compression, as numpy.savez does. Sizes always have 64 bits, so there is one form.
#pragma once

#include <initializer_list>
#include <string>

#include "io/file.h"

namespace tapewatch::detail {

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
