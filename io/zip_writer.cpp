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

// Consecutive fields of `bytes` bytes each.
std::string fields(int bytes, std::initializer_list<uint64_t> values) {
  std::string record;
  for (const uint64_t value : values) record += little_endian_bytes(value, bytes);
  return record;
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
  const std::string common = fields(2, {kZip64Version, kNamesAreUtf8, 0, 0, kFirstDay}) +
                             fields(4, {checksum, kMax32, kMax32}) + fields(2, {name.size()});
  const std::string header =
      "PK\x03\x04" + common + fields(2, {20}) + name + fields(2, {kZip64Tag, 16}) + fields(8, {size, size});
  // The directory adds the lengths of the extra field and the comment, the disk, both attributes, and the offset.
  directory_ += "PK\x01\x02" + fields(2, {kZip64Version}) + common + fields(2, {28, 0, 0, 0}) + fields(4, {0, kMax32}) +
                name + fields(2, {kZip64Tag, 24}) + fields(8, {size, size, offset_});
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
    records += "PK\x06\x06" + fields(8, {44}) + fields(2, {kZip64Version, kZip64Version}) + fields(4, {0, 0}) +
               fields(8, {members, members, size, offset});
    records += "PK\x06\x07" + fields(4, {0}) + fields(8, {offset + size}) + fields(4, {1});
  }
  return records + "PK\x05\x06" + fields(2, {0, 0, count, count}) +
         fields(4, {std::min(size, kMax32), std::min(offset, kMax32)}) + fields(2, {0});
}

}  // namespace tapewatch::detail
