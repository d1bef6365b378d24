#include <cstring>

#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "tapewatch/runtime.h"

namespace tapewatch {
namespace detail::cpu {

void* CpuBackend::allocate(size_t bytes) { return host_cache::allocate(bytes); }
void CpuBackend::deallocate(void* data, size_t bytes) noexcept { host_cache::deallocate(data, bytes); }
void CpuBackend::copy_from_host(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }
void CpuBackend::copy_to_host(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

}  // namespace detail::cpu

void cpu::empty_cache() { detail::host_cache::release_kept(); }

}  // namespace tapewatch
