// Finds the devices and creates their back ends. Nothing here runs until a program asks for a device.
#include <atomic>
#include <mutex>
#include <vector>

#include "cuda/cuda_backend.h"

namespace tapewatch::detail {
namespace {

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

struct Devices {
  Devices() {
    int count = 0;
    status = cudaGetDeviceCount(&count);
    backends = std::vector<std::atomic<Accelerator*>>(gpu::succeeds(status) ? count : 0);
  }

  std::string why_none() const {
    if (status == cudaSuccess || status == cudaErrorNoDevice)
      return "the NVIDIA driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the CPU";
    if (status != cudaErrorInsufficientDriver && status != cudaErrorStubLibrary)
      return fmt::format("CUDA does not start: {}. Check nvidia-smi, or use the CPU", cudaGetErrorString(status));
    int version = 0;
    if (status == cudaErrorStubLibrary || !gpu::succeeds(cudaDriverGetVersion(&version)) || version == 0)
      return "no NVIDIA driver is installed. Install one, or use the CPU";
    return fmt::format("the NVIDIA driver supports CUDA {}, and this build needs {}. Update the driver, or use the CPU",
                       version_text(version), version_text(CUDART_VERSION));
  }

  cudaError_t status;
  std::vector<std::atomic<Accelerator*>> backends;
  std::mutex starting;
};

// Never destroyed, because static tensors are freed after any destructor of ours.
Devices& devices() {
  static auto* const found = new Devices;
  return *found;
}

}  // namespace

int accelerator_count() { return static_cast<int>(devices().backends.size()); }

Accelerator& accelerator(int index) {
  const Device device(kCUDA, index);
  const int count = accelerator_count();
  if (count == 0) fail("there is no device {}: {}", device, devices().why_none());
  if (index < 0 || index >= count) fail("there is no device {}; the last is cuda:{}", device, count - 1);
  std::atomic<Accelerator*>& backend = devices().backends[index];
  if (backend.load() == nullptr) {
    const SettingUp setting_up;
    const std::lock_guard lock(devices().starting);
    const gpu::CurrentDevice current(index);
    // CurrentDevice ignores errors, and cudaSetDevice fails on a card that another process holds exclusively.
    gpu::check(cudaSetDevice(index), "start the device");
    if (backend.load() == nullptr) backend = new gpu::CudaBackend(index);
    gpu::watch_for_exit();
  }
  return *backend.load();
}

}  // namespace tapewatch::detail
