// NumPy's formats. A .npy file has a magic string, a version, a Python dict with descr, fortran_order and shape, and
// then the elements. A .npz file is a zip archive of .npy files.
#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>
#include <vector>

#include "core/dims.h"
#include "core/dtype.h"
#include "io/formats.h"
#include "io/zip.h"

namespace tapewatch::detail {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kLongestHeader = 1 << 20;
constexpr bool kBigEndian = std::endian::native == std::endian::big;

struct NpyHeader {
  StoredType type;
  bool fortran_order = false;
  std::vector<int64_t> shape;
  std::string not_numbers{};  // what the array holds instead, if it holds strings or objects
};

// Parses the header's dict, in the small subset of Python's syntax that NumPy writes.
class DictReader {
 public:
  DictReader(std::string_view text, const Input& file) : rest_(text), file_(file) {}

  NpyHeader read() {
    std::optional<StoredType> type;
    std::optional<bool> fortran_order;
    std::optional<std::vector<int64_t>> shape;
    for (expect("{"); !accept("}"); separator("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        if (accept("[")) file_.refuse("it holds a structured (record) array; save each field as an array of its own");
        const std::string_view descr = quoted();
        if (const std::string cause = why_not_numbers(descr); !cause.empty()) return {{}, false, {}, cause};
        type = stored_type(descr);
      } else if (key == "fortran_order") {
        fortran_order = accept("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape") {
        shape.emplace();
        for (expect("("); !accept(")"); separator(")")) shape->push_back(integer());
      } else {
        damaged(fmt::format("the key '{}' is unknown", printable(key.substr(0, kExcerpt))));
      }
    }
    skip_space();
    if (!rest_.empty()) unexpected("its end");
    if (!type || !fortran_order || !shape) damaged("descr, fortran_order or shape is missing");
    return {*type, *fortran_order, *shape};
  }

 private:
  static constexpr size_t kExcerpt = 20;

  [[noreturn]] void damaged(const std::string& how) const { file_.refuse("the .npy header is damaged: {}", how); }
  [[noreturn]] void unexpected(std::string_view wanted) const {
    damaged(fmt::format("expected {} at \"{}\"", wanted, printable(rest_.substr(0, kExcerpt))));
  }

  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }
  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token)) unexpected(token);
  }
  void separator(std::string_view closing) {
    if (!accept(",") && !rest_.starts_with(closing)) unexpected("a comma");
  }

  std::string_view quoted() {
    accept("u");  // Python 2's prefix for Unicode
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const size_t end = quote != '\0' ? rest_.find(quote) : std::string_view::npos;
    if (end == std::string_view::npos) unexpected("a string");
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  int64_t integer() {
    skip_space();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) unexpected("a size from 0 to 2^63");
    rest_.remove_prefix(static_cast<size_t>(end - rest_.data()));
    accept("L");  // Python 2's suffix for a long
    return value;
  }

  static std::string why_not_numbers(std::string_view descr) {
    const size_t kind = descr.find_first_not_of("<>|=");
    if (descr.find('O') == kind && kind <= 1)
      return "pickled Python objects, not numbers; a ragged list is saved that way";
    if (descr.find_first_of("US") == kind && kind <= 1)
      return fmt::format("strings ('{}'), not numbers", printable(descr.substr(0, kExcerpt)));
    return "";
  }

  // Parses a descr such as "<f4": the byte order, the kind and the bytes of an element.
  StoredType stored_type(std::string_view descr) const {
    const std::string shown = printable(descr.substr(0, kExcerpt));
    const bool swapped = descr.starts_with(kBigEndian ? '<' : '>');
    if (descr.find_first_of("<>|=") == 0) descr.remove_prefix(1);
    const char kind = descr.empty() ? '\0' : descr[0];
    if (kind == 'c') file_.refuse("it holds complex numbers ('{}'); save the real and imaginary parts apart", shown);
    if (kind == 'M' || kind == 'm') file_.refuse("it holds dates or durations ('{}'); save them as int64", shown);
    const int bytes = descr.size() == 2 ? descr[1] - '0' : 0;
    const std::optional<StoredType> type = StoredType::find(kind, bytes, swapped);
    if (!type) file_.refuse("the element type '{}' is not supported; save it as float64 or int64", shown);
    return *type;
  }

  std::string_view rest_;
  const Input& file_;
};

// Reads versions 1.0 to 3.0, and leaves the file at the first element.
NpyHeader read_npy_header(Input& file) {
  if (file.read_text(std::ssize(kMagic), "the magic string") != kMagic) file.refuse("it is not a .npy file");
  unsigned char version[2];
  file.read(version, sizeof version, "the version");
  if (version[0] < 1 || version[0] > 3 || version[1] != 0) {
    file.refuse(".npy version {}.{} is unknown; 1.0, 2.0 and 3.0 can be read", version[0], version[1]);
  }
  const auto length =
      static_cast<int64_t>(little_endian(file.read_text(version[0] == 1 ? 2 : 4, "the header's length")));
  file.expect(length, "the header");
  if (length > kLongestHeader) file.refuse("the header has {} bytes, and the limit is {}", length, kLongestHeader);
  return DictReader(file.read_text(length, "the header"), file).read();
}

Tensor read_array(Input& input, const NpyHeader& header, const LoadOptions& options, LoadBudget& budget) {
  if (!header.not_numbers.empty()) input.refuse("it holds {}", header.not_numbers);
  const int64_t bytes = stored_bytes(input, header.shape, header.type, "the array");
  input.expect(bytes, "the data");
  if (input.remaining() > bytes) {
    input.refuse(
        "{} bytes follow the array of shape {}: the header is damaged, or several arrays were saved in one file",
        input.remaining() - bytes, IntArrayRef(header.shape));
  }
  const ScalarType dtype = header.type.loaded_as(options);
  if (header.fortran_order) return read_column_major(input, header.type, dtype, header.shape, budget);
  budget.take(input, checked_numel(header.shape), size_of(dtype));
  Tensor array = allocate(host_backend(), dtype, header.shape);
  read_elements(input, header.type, impl(array));
  return array;
}

}  // namespace

std::string npy_header_for(ScalarType dtype, IntArrayRef shape) {
  constexpr int64_t kAlignment = 64;
  const char order = size_of(dtype) == 1 ? '|' : kBigEndian ? '>' : '<';
  const char kind = dtype == kBool ? 'b' : dtype == kUInt8 ? 'u' : is_floating(dtype) ? 'f' : 'i';
  const std::string sizes = to_text(shape);
  std::string dict = fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}{}), }}", order, kind,
                                 size_of(dtype), sizes.substr(1, sizes.size() - 2), shape.size() == 1 ? "," : "");
  const int64_t prefix = std::ssize(kMagic) + 4;
  dict.resize(static_cast<size_t>(round_up(prefix + std::ssize(dict) + 1, kAlignment) - prefix), ' ');
  dict.back() = '\n';
  return std::string(kMagic) + std::string{1, 0} + little_endian_bytes(dict.size(), 2) + dict;
}

Tensor read_npy(Input& input, const LoadOptions& options) {
  LoadBudget budget;
  return read_array(input, read_npy_header(input), options, budget);
}

NamedTensors read_npz(const Input& file, ZipReader& archive, const LoadOptions& options) {
  constexpr std::string_view kEnding = ".npy";
  std::vector<ZipEntry> entries = archive.entries();
  // Skip the folders and the macOS metadata that appear when people repack an archive.
  std::erase_if(entries, [](const ZipEntry& entry) {
    return entry.name.ends_with('/') || entry.name.starts_with("__MACOSX/") || entry.name.ends_with(".DS_Store");
  });
  LoadBudget unpacked, widened;
  for (const ZipEntry& entry : entries) {
    unpacked.take(file, entry.bytes);
    if (!entry.name.ends_with(kEnding))
      file.refuse("it is a zip archive, but {} in it is not a .npy file", quoted_name(entry.name));
  }
  NamedTensors tensors;
  for (const ZipEntry& entry : entries) {
    const std::unique_ptr<Input> member = archive.open(entry);
    const NpyHeader header = read_npy_header(*member);
    // An archive without any numbers is refused for its last member.
    if (!header.not_numbers.empty() && (!tensors.empty() || &entry != &entries.back())) continue;
    Tensor& tensor = tensors[entry.name.substr(0, entry.name.size() - kEnding.size())];
    if (tensor.defined()) file.refuse("it holds {} twice", quoted_name(entry.name));
    tensor = read_array(*member, header, options, widened);
  }
  return tensors;
}

}  // namespace tapewatch::detail
