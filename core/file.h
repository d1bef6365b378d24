// Files whose errors name the path and the system's reason.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "core/frame.h"

namespace tapewatch::detail {

class InputFile {
 public:
  explicit InputFile(std::string path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  int64_t remaining() const { return remaining_; }
  // Throws, before anything is allocated for them, if fewer bytes are left. `what` names them.
  void expect(int64_t bytes, const char* what) const;
  void read(void* to, int64_t bytes, const char* what);
  std::string read_text(int64_t bytes, const char* what);

  template <class... Arguments>
  [[noreturn]] void refuse(const char* cause, const Arguments&... arguments) const {
    fail("cannot read \"{}\": {}", printable(path_), fmt::format(fmt::runtime(cause), formattable(arguments)...));
  }

 private:
  std::string path_;
  int descriptor_;
  int64_t remaining_ = 0;
};

// Writes a temporary file beside `path`, syncs it and renames it, so `path` is never seen half written.
void write_file(const std::string& path, std::initializer_list<std::string_view> pieces);

// Throws what write_file would, short of a full disk.
void check_writable(const std::string& path);

std::string absolute_path(const std::string& path);

}  // namespace tapewatch::detail
