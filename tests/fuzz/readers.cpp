// For libFuzzer: a reader may only load its input or throw a tw::Error, and what it loads must be usable.
// FUZZ_FORMAT names the reader, so that a run does not drift off to another.
#include <sys/mman.h>
#include <tapewatch/tapewatch.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "profile/export/diff.h"

namespace tw = tapewatch;

namespace {

// A file that lives in memory. There is only one.
std::string file_with(std::string_view bytes) {
  static const int descriptor = memfd_create("input", 0);
  if (ftruncate(descriptor, 0) != 0 || pwrite(descriptor, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    std::abort();
  return "/proc/self/fd/" + std::to_string(descriptor);
}

void use_tensors(const tw::StateDict& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.is_contiguous()) std::abort();
    tensor.to(tw::kFloat64).sum();
  }
}

void use_report(const tw::Report& report) {
  report.text(SIZE_MAX);
  report.html();
  report.chrome_trace();
  for (const tw::GroupBy key : {tw::GroupBy::Line, tw::GroupBy::Scope}) report.grouped(key).text();
  const tw::Report again = tw::Report::load(file_with(report.json()));
  if (report.backward_ms > 0 && again.backward_ms > 0) tw::detail::Comparison(report, again).text(true, {});
}

template <class Load, class Use>
void try_loading(const Load& load, const Use& use) {
  decltype(load()) loaded;
  try {
    loaded = load();
  } catch (const tw::Error&) {
    return;
  }
  use(loaded);
}

bool may_be(std::string_view format, std::string_view bytes) {
  if (format == "npy") return bytes.starts_with("\x93N");
  if (format == "npz") return bytes.starts_with("PK");
  if (format == "ply") return bytes.substr(0, 6).find("ply") != std::string_view::npos;
  return bytes.size() > 8 && bytes[8] == '{';
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::string format = std::getenv("FUZZ_FORMAT");
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  if (format == "profile") {
    try_loading([&] { return tw::Report::load(file_with(bytes)); }, use_report);
  } else if (may_be(format, bytes)) {
    try_loading([&] { return tw::load_tensors(file_with(bytes)); }, use_tensors);
  }
  return 0;
}
