// What the optional headers need from the library. None of it is public.
#pragma once

#include <string>

#include "tapewatch/tensor.h"

namespace tapewatch::detail {

enum class Wanted : uint8_t { Contiguous, Vector, Matrix };

// Returns the tensor's data. Throws unless the tensor is on the CPU and has that dtype and form.
void* host_data(const char* op, const Tensor& tensor, ScalarType dtype, Wanted form, bool may_write, CallSite site);

// A tensor for another library to read and write: the same memory, detached, or a copy if `tensor` is read-only.
Tensor exported(const char* op, const Tensor& tensor, CallSite site);

// on_memory records who owns the memory of a tensor that from_blob has just made.
enum class Memory : uint8_t { Borrowed, BorrowedAsConst, TakenOver };
Tensor on_memory(Memory memory, Tensor tensor);

template <class Element>
inline constexpr Memory kBorrowedAs = std::is_const_v<Element> ? Memory::BorrowedAsConst : Memory::Borrowed;

[[noreturn]] void refuse(const char* op, const std::string& cause, CallSite site);

// Returns an empty string if the tensors are close. Otherwise it describes their shapes or the worst element.
std::string difference_between(const Tensor& actual, const Tensor& expected, double rtol, double atol);

}  // namespace tapewatch::detail
