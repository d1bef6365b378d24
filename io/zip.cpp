#include "io/zip.h"

#include <zlib.h>

#include <algorithm>

#include "io/formats.h"

namespace tapewatch::detail {
namespace {

constexpr int kStored = 0, kDeflated = 8;
constexpr int64_t kWideField = 0xFFFFFFFF;  // stands for a 64-bit field

// Takes fields off the front of a record.
class Record {
 public:
  Record(const Input& input, std::string_view bytes) : input_(input), rest_(bytes) {}

  int64_t remaining() const { return std::ssize(rest_); }
  std::string_view text(int64_t bytes) {
    require(bytes <= std::ssize(rest_));
    return std::exchange(rest_, rest_.substr(bytes)).substr(0, bytes);
  }
  int64_t number(int bytes) {
    const uint64_t value = little_endian(text(bytes));
    require(value <= INT64_MAX);
    return static_cast<int64_t>(value);
  }
  // After the signature and `skipped` bytes.
  int64_t first_number(std::string_view signature, int skipped, int bytes) {
    require(text(4) == signature);
    text(skipped);
    return number(bytes);
  }
  void require(bool holds) const {
    if (!holds) input_.refuse("the zip archive's directory is damaged");
  }

 private:
  const Input& input_;
  std::string_view rest_;
};

std::string read_at(InputFile& file, int64_t offset, int64_t bytes) {
  file.seek(offset);
  return file.read_text(bytes, "the zip archive's directory");
}

struct Directory {
  int64_t entries, bytes, offset;
  int64_t end;  // where the record that describes it starts
  bool is_wide;
};

// From the end record at `at` in the file's tail, or from the 64-bit one that precedes it.
Directory directory_described_at(InputFile& file, std::string_view tail, size_t at) {
  constexpr size_t kLocatorBytes = 20;
  if (at >= kLocatorBytes && tail.substr(at - kLocatorBytes, 4) == "PK\x06\x07") {
    const int64_t start = Record(file, tail.substr(at - kLocatorBytes + 8)).number(8);
    const std::string wide_end = read_at(file, start, 56);
    Record record(file, wide_end);
    const int64_t length = record.first_number("PK\x06\x06", 0, 8);
    record.text(20);
    const int64_t locator = file.size() - std::ssize(tail) + static_cast<int64_t>(at - kLocatorBytes);
    return {record.number(8), record.number(8), record.number(8), locator - 12 - length, true};
  }
  Record record(file, tail.substr(at));
  return {record.first_number("PK\x05\x06", 6, 2), record.number(4), record.number(4),
          file.size() - std::ssize(tail) + static_cast<int64_t>(at), false};
}

Directory find_directory(InputFile& file) {
  constexpr int64_t kEndBytes = 22, kLongestTail = 20 + kEndBytes + 0xFFFF, kLargestDirectory = 256 << 20;
  const int64_t length = std::min(file.size(), kLongestTail);
  const std::string tail = read_at(file, file.size() - length, length);
  const size_t at = length < kEndBytes ? std::string::npos : tail.rfind("PK\x05\x06", length - kEndBytes);
  if (at == std::string::npos) file.refuse("the file is truncated: it is a zip archive without its directory");
  const Directory directory = directory_described_at(file, tail, at);
  if (directory.end < directory.offset || directory.end - directory.offset != directory.bytes)
    file.refuse("the zip archive's directory is not where it should be: it is truncated, or two were joined");
  if (directory.bytes > kLargestDirectory)
    file.refuse("the zip archive's directory has {} bytes, and the limit is {}", directory.bytes, kLargestDirectory);
  return directory;
}

ZipEntry next_entry(const Input& file, Record& directory) {
  ZipEntry entry;
  entry.flags = static_cast<int>(directory.first_number("PK\x01\x02", 4, 2));
  entry.method = static_cast<int>(directory.number(2));
  directory.text(4);
  entry.checksum = static_cast<uint32_t>(directory.number(4));
  entry.packed_bytes = directory.number(4);
  entry.bytes = directory.number(4);
  const int64_t name_bytes = directory.number(2), extra_bytes = directory.number(2),
                comment_bytes = directory.number(2);
  directory.text(8);
  entry.offset = directory.number(4);
  entry.name = directory.text(name_bytes);
  for (Record extras(file, directory.text(extra_bytes)); extras.remaining() >= 4;) {  // fewer are padding
    const bool has_wide_fields = extras.number(2) == 1;
    Record extra(file, extras.text(extras.number(2)));
    for (int64_t* field : {&entry.bytes, &entry.packed_bytes, &entry.offset}) {
      if (has_wide_fields && *field == kWideField) *field = extra.number(8);
    }
  }
  directory.text(comment_bytes);
  return entry;
}

class Member final : public Input {
 public:
  Member(InputFile& file, const ZipEntry& entry)
      : Input(quoted_name(entry.name) + " in " + file.shown(), entry.bytes),
        file_(file),
        entry_(entry),
        packed_left_(entry.packed_bytes) {
    constexpr int64_t kBestRatio = 1032;  // that deflate can reach
    if ((entry.flags & 1) != 0) refuse("it is encrypted");
    if (entry.method != kStored && entry.method != kDeflated)
      refuse("it is packed by method {}, and only deflate can be read", entry.method);
    if (entry.method == kStored ? entry.bytes != packed_left_ : entry.bytes / kBestRatio > packed_left_)
      refuse("the archive is damaged: {} bytes cannot hold {}", packed_left_, entry.bytes);
    const std::string header = read_at(file, entry.offset, 30);
    Record record(file, header);
    const int64_t name_bytes = record.first_number("PK\x03\x04", 22, 2);
    // No checksum covers the names, but each is there twice.
    record.require(file.read_text(name_bytes, "a member's header") == entry.name);
    file.read_text(record.number(2), "a member's header");
    file.expect(packed_left_, "a member");
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) refuse("zlib is out of memory");
  }
  ~Member() override { inflateEnd(&stream_); }
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;

 private:
  static constexpr int64_t kChunk = 1 << 16, kMostPerCall = 1 << 30;

  void fetch(void* to, int64_t bytes) override {
    auto* const first = static_cast<Bytef*>(to);
    entry_.method == kStored ? file_.read(to, bytes, "a member") : unpack(first, first + bytes);
    checksum_ = crc32_z(checksum_, first, bytes);
    if (bytes == remaining() && checksum_ != entry_.checksum) refuse("it is damaged: its checksum is wrong");
  }

  void unpack(Bytef* first, const Bytef* end) {
    for (stream_.next_out = first; stream_.next_out < end;) {
      if (stream_.avail_in == 0) {
        packed_ = file_.read_text(std::min(packed_left_, kChunk), "a member");
        packed_left_ -= std::ssize(packed_);
        stream_.next_in = reinterpret_cast<Bytef*>(packed_.data());
        stream_.avail_in = static_cast<uInt>(packed_.size());
      }
      stream_.avail_out = static_cast<uInt>(std::min<int64_t>(end - stream_.next_out, kMostPerCall));
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK && (status != Z_STREAM_END || stream_.next_out < end))
        refuse("it is damaged: it does not unpack");
    }
  }

  InputFile& file_;
  ZipEntry entry_;
  int64_t packed_left_;
  std::string packed_;
  z_stream stream_{};
  uLong checksum_ = 0;
};

}  // namespace

std::vector<ZipEntry> list_zip(InputFile& file) {
  const Directory found = find_directory(file);
  const std::string bytes = read_at(file, found.offset, found.bytes);
  std::vector<ZipEntry> entries;
  int64_t room = file.size();
  Record directory(file, bytes);
  while (directory.remaining() > 0) {
    entries.push_back(next_entry(file, directory));
    // Members that share their bytes could unpack to any size.
    room -= entries.back().packed_bytes;
    directory.require(room >= 0);
  }
  // Without the 64-bit record, some writers let the count wrap.
  directory.require(found.entries == std::ssize(entries) ||
                    (!found.is_wide && found.entries == std::ssize(entries) % 0x10000));
  return entries;
}

std::unique_ptr<Input> open_member(InputFile& file, const ZipEntry& entry) {
  return std::make_unique<Member>(file, entry);
}

}  // namespace tapewatch::detail
