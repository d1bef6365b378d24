#include "core/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

namespace tapewatch::detail {
namespace {

constexpr size_t kMostPerCall = size_t{1} << 30;

std::string system_reason() { return std::generic_category().message(errno); }

// Removed again unless it is committed.
class Replacement {
 public:
  explicit Replacement(const std::string& path) : shown_(printable(path)) {
    // Renaming over a link would cut it, so the file behind it is replaced.
    std::error_code error;
    const std::filesystem::path resolved = std::filesystem::canonical(path, error);
    target_ = error ? path : resolved.string();
    struct stat existing {};
    const bool exists = stat(target_.c_str(), &existing) == 0;
    if (path.empty()) refuse("the name is empty");
    if (exists && !S_ISREG(existing.st_mode)) refuse("it is not a regular file");
    if (exists && access(target_.c_str(), W_OK) != 0) refuse(system_reason());

    static std::atomic<int> count{0};
    do {
      const std::string name = fmt::format(".tapewatch-{}-{}.tmp", getpid(), ++count);
      temporary_ = std::filesystem::path(target_).replace_filename(name).string();
      descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (descriptor_ < 0 && errno == EEXIST);
    if (descriptor_ < 0) refuse(system_reason());
    if (exists) fchmod(descriptor_, existing.st_mode & 0777);
  }
  ~Replacement() {
    if (descriptor_ >= 0) close(descriptor_);
    if (!committed_) unlink(temporary_.c_str());
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;

  void append(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), std::min(bytes.size(), kMostPerCall));
      if (written < 0 && errno != EINTR) refuse(system_reason());
      if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
    }
  }

  void commit() {
    committed_ = fsync(descriptor_) == 0 && close(std::exchange(descriptor_, -1)) == 0 &&
                 rename(temporary_.c_str(), target_.c_str()) == 0;
    if (!committed_) refuse(system_reason());
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const { fail("cannot write \"{}\": {}", shown_, reason); }

  std::string shown_, target_, temporary_;
  int descriptor_ = -1;
  bool committed_ = false;
};

}  // namespace

// Not blocking, or opening a pipe would hang before it can be refused.
InputFile::InputFile(const std::string& path)
    : Input(fmt::format("\"{}\"", printable(path)), 0),
      descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) refuse("{}", system_reason());
  struct stat status {};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    refuse(S_ISDIR(status.st_mode) ? "it is a directory" : "it is not a regular file");
  }
  remaining_ = size_ = status.st_size;
}

InputFile::~InputFile() { close(descriptor_); }

void Input::expect(int64_t bytes, const char* what) const {
  if (bytes > remaining_) refuse("the file is truncated: {} needs {} bytes, and {} are left", what, bytes, remaining_);
}

void Input::read(void* to, int64_t bytes, const char* what) {
  expect(bytes, what);
  if (bytes > 0) fetch(to, bytes);
  remaining_ -= bytes;
}

void InputFile::fetch(void* to, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got = pread(descriptor_, static_cast<char*>(to) + done,
                              std::min(static_cast<size_t>(bytes - done), kMostPerCall), size_ - remaining_ + done);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) refuse("{}", system_reason());
    if (got == 0) refuse("the file was truncated while it was being read");
    done += got;
  }
}

std::string Input::read_text(int64_t bytes, const char* what) {
  expect(bytes, what);
  std::string text(static_cast<size_t>(bytes), '\0');
  read(text.data(), bytes, what);
  return text;
}

void write_file(const std::string& path, std::initializer_list<std::string_view> pieces) {
  Replacement file(path);
  for (const std::string_view piece : pieces) file.append(piece);
  file.commit();
}

void check_writable(const std::string& path) { const Replacement file(path); }

std::string absolute_path(const std::string& path) { return std::filesystem::absolute(path).string(); }

}  // namespace tapewatch::detail
