// PNG images, through libpng. Samples keep their stored values: no gamma or background is applied.
#include "io/formats.h"

#ifdef TAPEWATCH_WITH_PNG
#include <png.h>

#include <algorithm>
#include <bit>
#include <csetjmp>
#include <span>

#include "core/backend/raw.h"
#include "io/gzip.h"

namespace tapewatch::detail {
namespace {

// libpng's state for reading or writing one image.
class PngCodec {
 public:
  explicit PngCodec(bool reads) : reads_(reads) {
    const auto on_error = [](png_structp state, png_const_charp message) {
      std::string_view(message).copy(static_cast<PngCodec*>(png_get_error_ptr(state))->error_, sizeof error_ - 1);
      png_longjmp(state, 1);
    };
    png = (reads ? png_create_read_struct : png_create_write_struct)(PNG_LIBPNG_VER_STRING, this, on_error,
                                                                     [](png_structp, png_const_charp) {});
    info = png_create_info_struct(png);
    if (png != nullptr) png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  }
  ~PngCodec() { reads_ ? png_destroy_read_struct(&png, &info, nullptr) : png_destroy_write_struct(&png, &info); }
  PngCodec(const PngCodec&) = delete;
  PngCodec& operator=(const PngCodec&) = delete;

  // Returns libpng's error, or null. An error jumps out of `calls`, so they must not own anything.
  template <class Calls>
  const char* run(const Calls& calls) {
    if (info == nullptr) return "libpng is out of memory";
    if (setjmp(png_jmpbuf(png)) != 0) {  // NOLINT(modernize-avoid-setjmp-longjmp)
      if (failure_) std::rethrow_exception(failure_);
      return error_;
    }
    calls();
    return nullptr;
  }

  // The body of a callback. An exception must not unwind through libpng, so it is kept, and run() throws it.
  template <class File, class Action>
  static void serve(png_structp state, const Action& action) {
    try {
      return action(*static_cast<File*>(png_get_io_ptr(state)));
    } catch (...) {
      static_cast<PngCodec*>(png_get_error_ptr(state))->failure_ = std::current_exception();
    }
    png_error(state, "");
  }

  png_structp png;
  png_infop info;

 private:
  bool reads_;
  char error_[200] = {};
  std::exception_ptr failure_;
};

}  // namespace

Tensor read_png(Input& input) {
  const int64_t file_bytes = input.remaining();
  PngCodec codec(true);
  const auto run = [&](const auto& calls) {
    if (const char* error = codec.run(calls)) input.refuse("the PNG image is damaged: {}", printable(error));
  };
  run([&] {
    png_set_read_fn(codec.png, &input, [](png_structp png, png_bytep to, size_t bytes) {
      PngCodec::serve<Input>(png, [&](Input& file) { file.read(to, static_cast<int64_t>(bytes), "the image"); });
    });
    // Text and colour profiles are not needed, and could expand to any size.
    png_set_keep_unknown_chunks(codec.png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_crc_action(codec.png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);  // or a damaged tRNS would be dropped
    png_read_info(codec.png, codec.info);
  });
  const int64_t height = png_get_image_height(codec.png, codec.info),
                width = png_get_image_width(codec.png, codec.info);
  const int bits = png_get_bit_depth(codec.png, codec.info);
  const bool has_palette = png_get_color_type(codec.png, codec.info) == PNG_COLOR_TYPE_PALETTE;
  const int64_t channels = !has_palette ? png_get_channels(codec.png, codec.info)
                           : png_get_valid(codec.png, codec.info, PNG_INFO_tRNS) != 0 ? 4
                                                                                      : 3;
  LoadBudget budget;
  // 16-bit samples are widened in a second array. libpng needs two rows of its own.
  budget.take(input, (height + 2) * width, channels * (bits == 16 ? 6 : 1));
  if (height * width / 8 > file_bytes * kBestDeflateRatio / bits)
    input.refuse("the file is truncated: {} bytes cannot hold {} x {} pixels", file_bytes, height, width);

  const int64_t row_bytes = width * channels * (bits == 16 ? 2 : 1);
  const Dims shape = channels == 1 ? Dims{height, width} : Dims{height, width, channels};
  Tensor samples = allocate(host_backend(), kUInt8, bits == 16 ? Dims{height, row_bytes} : shape);
  auto* const first = reinterpret_cast<png_bytep>(impl(samples).data());
  run([&] {
    has_palette ? png_set_palette_to_rgb(codec.png) : png_set_packing(codec.png);
    const int passes = png_set_interlace_handling(codec.png);
    png_read_update_info(codec.png, codec.info);
    if (png_get_rowbytes(codec.png, codec.info) != static_cast<size_t>(row_bytes))
      png_error(codec.png, "its rows have an unexpected size");
    for (int64_t row = 0; row < passes * height; ++row)
      png_read_row(codec.png, first + row % height * row_bytes, nullptr);
    png_read_end(codec.png, nullptr);
  });
  if (bits < 16) return samples;
  Tensor image = allocate(host_backend(), kInt32, shape);
  MemoryInput stored(input.shown(), HostBytes(samples).view());
  read_elements(stored, *StoredType::find('u', 2, std::endian::native == std::endian::little), impl(image));
  return image;
}

void write_png(const std::string& path, const Tensor& image) {
  const int64_t channels = image.dim() == 3 ? image.size(2) : image.dim() == 2 ? 1 : 0;
  if (channels < 1 || channels > 4 || image.numel() == 0 || std::max(image.size(0), image.size(1)) > PNG_UINT_31_MAX)
    fail("a PNG image has shape [H, W] or [H, W, C] with 1 to 4 channels, and is not empty, got {}", image.sizes());
  if (image.is_floating_point())
    fail("a PNG image holds integers, got {}; for values from 0 to 1, pass (255 * x).round().to(kUInt8)",
         image.dtype());
  const bool is_wide = image.element_size() > 1;
  const HostBytes host(is_wide ? raw::converted(impl(image), host_backend(), kInt64) : image);
  std::string wide;
  for (const int64_t value :
       std::span(reinterpret_cast<const int64_t*>(host.view().data()), is_wide ? image.numel() : 0)) {
    if (value < 0 || value > UINT16_MAX) fail("a PNG image holds values from 0 to 65535, got {}", value);
    wide += {static_cast<char>(value >> 8), static_cast<char>(value)};
  }
  const std::string_view samples = is_wide ? wide : host.view();

  OutputFile file(path);
  PngCodec codec(false);
  const char* const error = codec.run([&] {
    const auto write = [](png_structp png, png_bytep bytes, size_t size) {
      PngCodec::serve<OutputFile>(png, [&](const OutputFile& to) {
        to.append({reinterpret_cast<const char*>(bytes), size});
      });
    };
    png_set_write_fn(codec.png, &file, write, [](png_structp) {});
    const int type = (channels >= 3 ? PNG_COLOR_MASK_COLOR : 0) | (channels % 2 == 0 ? PNG_COLOR_MASK_ALPHA : 0);
    png_set_IHDR(codec.png, codec.info, image.size(1), image.size(0),
                 is_wide                                   ? 16
                 : image.dtype() == kBool && channels == 1 ? 1
                                                           : 8,
                 type, PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(codec.png, codec.info);
    png_set_packing(codec.png);
    for (size_t row = 0; row < samples.size(); row += samples.size() / image.size(0))
      png_write_row(codec.png, reinterpret_cast<png_const_bytep>(samples.data() + row));
    png_write_end(codec.png, nullptr);
  });
  if (error != nullptr) fail("libpng cannot write \"{}\": {}", printable(path), error);
  file.commit();
}

}  // namespace tapewatch::detail
#else
namespace tapewatch::detail {

Tensor read_png(Input& /*input*/) { fail_without("PNG", "libpng", "libpng-dev"); }
void write_png(const std::string& /*path*/, const Tensor& /*image*/) { fail_without("PNG", "libpng", "libpng-dev"); }

}  // namespace tapewatch::detail
#endif
