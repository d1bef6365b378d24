// Files whose errors name the path and the system's reason.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "core/frame.h"

namespace tapewatch::detail {

// Bytes that are read in order: a file, or a member of an archive.
class Input {
 public:
  virtual ~Input() = default;
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;

  // Its name in messages.
  const std::string& shown() const { return shown_; }
  int64_t remaining() const { return remaining_; }
  // Throws, before anything is allocated for them, if fewer bytes are left. `what` names them.
  void expect(int64_t bytes, const char* what) const;
  void read(void* to, int64_t bytes, const char* what);
  std::string read_text(int64_t bytes, const char* what);

  template <class... Arguments>
  [[noreturn]] void refuse(const char* cause, const Arguments&... arguments) const {
    fail("cannot read {}: {}", shown_, fmt::format(fmt::runtime(cause), formattable(arguments)...));
  }

 protected:
  Input(std::string shown, int64_t size) : remaining_(size), shown_(std::move(shown)) {}

  int64_t remaining_;

 private:
  virtual void fetch(void* to, int64_t bytes) = 0;

  std::string shown_;
};

class InputFile final : public Input {
 public:
  explicit InputFile(const std::string& path);
  ~InputFile() override;
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  int64_t size() const { return size_; }
  void seek(int64_t offset) { remaining_ = offset < size_ ? size_ - offset : 0; }

 private:
  void fetch(void* to, int64_t bytes) override;

  int descriptor_;
  int64_t size_ = 0;
};

// A new file that takes the place of `path` when it is complete and synced, so `path` is never seen half written.
// Without commit() nothing is left of it; where the file system allows, not even if the process is killed.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void append(std::string_view bytes) const;
  void commit();

 private:
  template <class Create>
  bool take_free_name(const Create& create);
  [[noreturn]] void refuse(const std::string& reason) const;

  std::string shown_, target_, folder_;
  std::string temporary_;  // empty while it has no name
  int descriptor_ = -1;
};

void write_file(const std::string& path, std::initializer_list<std::string_view> pieces);

// Throws what write_file would, short of a full disk.
void check_writable(const std::string& path);

std::string absolute_path(const std::string& path);

}  // namespace tapewatch::detail
