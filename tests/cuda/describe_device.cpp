// usage: describe_device FILE
// Prints the versions of NVIDIA's libraries, and saves cuDNN's description of the card in the form of
// tests/emulator/h100.json.
#include <cublas_v2.h>
#include <cudnn.h>
#include <cusolverDn.h>
#include <tapewatch/tapewatch.h>

#include <fstream>
#include <iostream>

#include "cuda/runtime/runtime.h"
#include "cuda/runtime/shared_library.h"

using namespace tapewatch::detail::gpu;

namespace {

template <class Function>
std::string version_from(Function get_property) {
  int major = 0, minor = 0, patch = 0;
  get_property(MAJOR_VERSION, &major);
  get_property(MINOR_VERSION, &minor);
  get_property(PATCH_LEVEL, &patch);
  return std::to_string(major) + "." + std::to_string(minor) + "." + std::to_string(patch);
}

// Empty if this version of cuDNN cannot describe the card.
std::string card_as_json() {
#if CUDNN_VERSION >= 90800
  TW_IMPORT(cudnn_library, cudnnBackendCreateDescriptor);
  TW_IMPORT(cudnn_library, cudnnBackendSetAttribute);
  TW_IMPORT(cudnn_library, cudnnBackendFinalize);
  TW_IMPORT(cudnn_library, cudnnBackendGetAttribute);
  static cudnnBackendDescriptor_t card = nullptr;
  const int32_t index = 0;
  std::string text(size_t{1} << 16, '\0');
  int64_t length = 0;
  if (cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &card) == CUDNN_STATUS_SUCCESS &&
      cudnnBackendSetAttribute(card, CUDNN_ATTR_DEVICEPROP_DEVICE_ID, CUDNN_TYPE_INT32, 1, &index) ==
          CUDNN_STATUS_SUCCESS &&
      cudnnBackendFinalize(card) == CUDNN_STATUS_SUCCESS &&
      cudnnBackendGetAttribute(card, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, std::ssize(text),
                               &length, text.data()) == CUDNN_STATUS_SUCCESS) {
    return text.substr(0, text.find('\0'));
  }
#endif
  return "";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: describe_device FILE");
  const std::string name = tapewatch::cuda::device_name();
  int runtime = 0, driver = 0;
  check(cudaRuntimeGetVersion(&runtime), "tell its version");
  check(cudaDriverGetVersion(&driver), "tell the driver's version");
  TW_IMPORT(cublas_library, cublasGetProperty);
  TW_IMPORT(cusolver_library, cusolverGetProperty);
  TW_IMPORT(cudnn_library, cudnnGetProperty);
  std::cout << name << "; CUDA " << runtime / 1000 << '.' << runtime % 1000 / 10 << " on a driver for " << driver / 1000
            << '.' << driver % 1000 / 10 << ", cuBLAS " << version_from(cublasGetProperty) << ", cuSOLVER "
            << version_from(cusolverGetProperty) << ", cuDNN " << version_from(cudnnGetProperty) << '\n';
  if (const std::string json = card_as_json(); !json.empty()) std::ofstream(argv[1]) << json << '\n';
} catch (const std::exception& error) {
  std::cerr << "describe_device: " << error.what() << '\n';
  return 1;
}
