// What the optional headers need from the library. None of it is public.
#pragma once

#include <string>

#include "tapewatch/tensor.h"

namespace tapewatch::detail {

enum class Wanted : uint8_t { Contiguous, Vector, Matrix };

// Throws unless the tensor is on the CPU, of that dtype and of that form.
void* host_data(const char* op, const Tensor& tensor, ScalarType dtype, Wanted form, bool may_write, CallSite site);

// For another library, which may write to it: the same memory without a history, or a copy if it is read-only.
Tensor exported(const char* op, const Tensor& tensor, CallSite site);

// Tells a tensor that from_blob has just made whose memory it is on.
enum class Memory : uint8_t { Borrowed, BorrowedAsConst, TakenOver };
Tensor on_memory(Memory memory, Tensor tensor);

template <class Element>
inline constexpr Memory kBorrowedAs = std::is_const_v<Element> ? Memory::BorrowedAsConst : Memory::Borrowed;

[[noreturn]] void refuse(const char* op, const std::string& cause, CallSite site);

// Empty if the two are close; else the shapes, or the worst element.
std::string difference_between(const Tensor& actual, const Tensor& expected, double rtol, double atol);

}  // namespace tapewatch::detail
