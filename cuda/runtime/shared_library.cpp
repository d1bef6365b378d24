// Loads cuBLAS, cuSOLVER and cuDNN with dlopen.
#include "cuda/runtime/shared_library.h"

#include <cublas_v2.h>
#include <cudnn_version.h>
#include <cusolver_common.h>
#include <dlfcn.h>

#include <utility>

#include "core/frame.h"

namespace tapewatch::detail::gpu {

SharedLibrary::SharedLibrary(const char* path, std::string soname)
    : soname_(std::move(soname)), handle_(dlopen(path, RTLD_LAZY)) {
  if (handle_ == nullptr) handle_ = dlopen(soname_.c_str(), RTLD_LAZY);
  if (handle_ == nullptr) {
    fail("cannot load {}: {}. Install it, or add its folder to LD_LIBRARY_PATH; the build found it at {}", soname_,
         printable(dlerror()), printable(path));
  }
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail("{} lacks {}; install the version that tapewatch was built with", soname_, name);
  return address;
}

const SharedLibrary& cublas_library() {
  static const auto* const library =
      new SharedLibrary(TAPEWATCH_CUBLAS_FILE, fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR));
  return *library;
}

const SharedLibrary& cusolver_library() {
  cublas_library();  // cuSOLVER depends on cuBLAS
  static const auto* const library =
      new SharedLibrary(TAPEWATCH_CUSOLVER_FILE, fmt::format("libcusolver.so.{}", CUSOLVER_VER_MAJOR));
  return *library;
}

const SharedLibrary& cudnn_library() {
  cublas_library();  // some of cuDNN's engines need it, and may not find it by themselves
  static const auto* const library =
      new SharedLibrary(TAPEWATCH_CUDNN_FILE, fmt::format("libcudnn.so.{}", CUDNN_MAJOR));
  return *library;
}

}  // namespace tapewatch::detail::gpu
