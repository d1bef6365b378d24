// Writes uncompressed zip archives.
#include <zlib.h>

#include <algorithm>

#include "io/formats.h"
#include "io/zip.h"

namespace tapewatch::detail {
namespace {

constexpr uint64_t kMax16 = 0xFFFF;
constexpr uint64_t kMax32 = 0xFFFFFFFF;  // in a 32-bit field, this means that the value is in a zip64 field
constexpr uint64_t kZip64Version = 45, kNamesAreUtf8 = 1 << 11, kZip64Tag = 1;
constexpr uint64_t kFirstDay = 1 << 5 | 1;  // 1 January 1980, so that equal tensors give equal files

struct Field {
  uint64_t value;
  int bytes;
};

std::string packed(std::initializer_list<Field> fields) {
  std::string bytes;
  for (const Field& field : fields) bytes += little_endian_bytes(field.value, field.bytes);
  return bytes;
}

}  // namespace

void ZipWriter::add(const std::string& name, std::initializer_list<std::string_view> chunks) {
  if (name.size() > kMax16) fail("the name {} is too long for a zip archive", quoted_name(name));
  uint64_t size = 0, checksum = 0;
  for (const std::string_view chunk : chunks) {
    // zlib takes a null pointer as a request for the initial value.
    if (!chunk.empty()) checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size());
    size += chunk.size();
  }
  // In both headers: the version needed, flags, method, time, date, checksum, both sizes, and the name's length.
  const std::string common = packed({{kZip64Version, 2},
                                     {kNamesAreUtf8, 2},
                                     {0, 2},
                                     {0, 2},
                                     {kFirstDay, 2},
                                     {checksum, 4},
                                     {kMax32, 4},
                                     {kMax32, 4},
                                     {name.size(), 2}});
  const std::string header =
      "PK\x03\x04" + common + packed({{20, 2}}) + name + packed({{kZip64Tag, 2}, {16, 2}, {size, 8}, {size, 8}});
  // The directory adds the lengths of the extra field and the comment, the disk, both attributes, and the offset.
  directory_ += "PK\x01\x02" + packed({{kZip64Version, 2}}) + common +
                packed({{28, 2}, {0, 2}, {0, 2}, {0, 2}, {0, 4}, {kMax32, 4}}) + name +
                packed({{kZip64Tag, 2}, {24, 2}, {size, 8}, {size, 8}, {offset_, 8}});
  file_.append(header);
  for (const std::string_view chunk : chunks) file_.append(chunk);
  offset_ += header.size() + size;
  ++members_;
}

void ZipWriter::commit() {
  file_.append(directory_ + zip_end_records(members_, offset_, directory_.size()));
  file_.commit();
}

std::string zip_end_records(uint64_t members, uint64_t offset, uint64_t size) {
  const uint64_t count = std::min(members, kMax16);
  std::string records;
  // NumPy recognises an archive by its first record, so an empty archive must start with the plain end record.
  if (members > 0) {
    records += "PK\x06\x06" + packed({{44, 8},
                                      {kZip64Version, 2},
                                      {kZip64Version, 2},
                                      {0, 4},
                                      {0, 4},
                                      {members, 8},
                                      {members, 8},
                                      {size, 8},
                                      {offset, 8}});
    records += "PK\x06\x07" + packed({{0, 4}, {offset + size, 8}, {1, 4}});
  }
  return records + "PK\x05\x06" +
         packed({{0, 2},
                 {0, 2},
                 {count, 2},
                 {count, 2},
                 {std::min(size, kMax32), 4},
                 {std::min(offset, kMax32), 4},
                 {0, 2}});
}

}  // namespace tapewatch::detail
