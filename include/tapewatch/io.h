// Tensor files.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "tapewatch/tensor.h"

namespace tapewatch {

// A file name: a string or a std::filesystem::path, without the compile time of <filesystem>.
class Path {
 public:
  Path(const char* text) : text_(text) {}
  Path(std::string text) : text_(std::move(text)) {}
  Path(std::string_view text) : text_(text) {}
  template <class FilesystemPath>
  requires requires(const FilesystemPath& path) { path.native(); }
  Path(const FilesystemPath& path) : text_(path.string()) {}

  const std::string& string() const { return text_; }

 private:
  std::string text_;
};

// Reads a NumPy .npy file into a contiguous CPU tensor. Types that tensors lack widen without loss.
Tensor load_tensor(const Path& path, TAPEWATCH_SITE);

// Writes a .npy file. An existing file is replaced only once the new one is complete.
void save_tensor(const Tensor& tensor, const Path& path, TAPEWATCH_SITE);

}  // namespace tapewatch
