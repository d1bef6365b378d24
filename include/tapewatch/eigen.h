// Optional: Eigen's matrices, arrays and maps as tensors, and back. For Eigen 3.4 and later.
#pragma once

#include <Eigen/Core>
#include <memory>
#include <type_traits>
#include <utility>

#include "tapewatch/factories.h"
#include "tapewatch/interop.h"

namespace tapewatch {
namespace detail {

template <class Dense>
Tensor tensor_on(const Dense& dense, Deleter deleter, CallSite site) {
  using Coefficient = std::remove_const_t<typename Dense::Scalar>;
  auto* const data = const_cast<Coefficient*>(dense.data());
  const auto rows = static_cast<int64_t>(dense.rows()), columns = static_cast<int64_t>(dense.cols());
  const auto row_stride = static_cast<int64_t>(dense.rowStride()),
             column_stride = static_cast<int64_t>(dense.colStride());
  if constexpr (Dense::IsVectorAtCompileTime) {
    return from_blob(data, {rows * columns}, {Dense::ColsAtCompileTime == 1 ? row_stride : column_stride},
                     std::move(deleter), dtype_of<Coefficient>(), site);
  } else {
    return from_blob(data, {rows, columns}, {row_stride, column_stride}, std::move(deleter), dtype_of<Coefficient>(),
                     site);
  }
}

// A map that keeps its tensor alive.
template <class Map>
class EigenView : public Map {
 public:
  EigenView(const Map& map, Tensor owner) : Map(map), owner_(std::move(owner)) {}
  EigenView(const EigenView&) = default;
  ~EigenView() = default;
  // As for any map, assigning writes the elements.
  using Map::operator=;
  EigenView& operator=(const EigenView& other) {  // NOLINT(bugprone-unhandled-self-assignment): elementwise
    Map::operator=(other);
    return *this;
  }

 private:
  Tensor owner_;
};

template <class T, class Plain>
using ConstIfIs = std::conditional_t<std::is_const_v<T>, const Plain, Plain>;

}  // namespace detail

// Returns a tensor [rows, columns], or a 1-D tensor for a vector type.
// - A matrix, map, Ref or block shares its memory, which must outlive the tensor. A const one gives a read-only
//   tensor. A block or transpose of a temporary is shared too, so assign it to a matrix first.
// - The tensor takes ownership of a temporary matrix, such as one passed with std::move.
// - Any other expression is evaluated.
template <class Dense>
Tensor from_eigen(Dense&& dense, TAPEWATCH_SITE) {
  using Type = std::remove_cvref_t<decltype(dense.derived())>;
  using Plain = typename Type::PlainObject;
  constexpr bool kIsTemporaryMatrix =
      !std::is_lvalue_reference_v<Dense> && std::is_base_of_v<Eigen::PlainObjectBase<Type>, Type>;
  constexpr bool kHasData = requires { dense.derived().data(); };
  if constexpr (kHasData && (Type::Flags & Eigen::DirectAccessBit) != 0 && !kIsTemporaryMatrix) {
    using Element = std::remove_pointer_t<decltype(dense.derived().data())>;
    return detail::on_memory(detail::kBorrowedAs<Element>, detail::tensor_on(dense.derived(), {}, site));
  } else {
    const auto owner = std::make_shared<Plain>(std::forward<Dense>(dense));
    const Deleter release = [owner](void* /*data*/) {};
    return detail::on_memory(detail::Memory::TakenOver, detail::tensor_on(*owner, release, site));
  }
}

// An Eigen::Map of a CPU tensor with any strides; a 1-D tensor becomes a column. With a const T the map is read-only.
// Otherwise autograd cannot see writes through it, and so saves copies of the tensor from then on.
template <class T>
auto as_eigen(const Tensor& tensor, TAPEWATCH_SITE) {
  using Matrix = Eigen::Matrix<std::remove_const_t<T>, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  using Map = Eigen::Map<detail::ConstIfIs<T, Matrix>, Eigen::Unaligned, Strides>;
  auto* const data = static_cast<T*>(
      detail::host_data("as_eigen", tensor, detail::dtype_of<T>(), detail::Wanted::Matrix, !std::is_const_v<T>, site));
  const auto size = [&](int64_t dim) { return dim < tensor.dim() ? tensor.size(dim) : 1; };
  const auto stride = [&](int64_t dim) { return dim < tensor.dim() ? tensor.stride(dim) : 1; };
  return detail::EigenView<Map>(Map(data, size(0), size(1), Strides(stride(0), stride(1))), tensor.detach());
}

// Like as_eigen, but maps a 1-D tensor to a vector type.
template <class T>
auto as_eigen_vector(const Tensor& tensor, TAPEWATCH_SITE) {
  using Vector = Eigen::Matrix<std::remove_const_t<T>, Eigen::Dynamic, 1>;
  using Map = Eigen::Map<detail::ConstIfIs<T, Vector>, Eigen::Unaligned, Eigen::InnerStride<>>;
  auto* const data = static_cast<T*>(detail::host_data("as_eigen_vector", tensor, detail::dtype_of<T>(),
                                                       detail::Wanted::Vector, !std::is_const_v<T>, site));
  return detail::EigenView<Map>(Map(data, tensor.size(0), Eigen::InnerStride<>(tensor.stride(0))), tensor.detach());
}

}  // namespace tapewatch
