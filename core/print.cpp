// Prints a tensor as nested lists, with the middle of large ones left out.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ostream>
#include <vector>

#include "core/backend/raw.h"

namespace tapewatch {
namespace {

using namespace detail;

constexpr int64_t kMaxElements = 1000;
constexpr size_t kLineWidth = 100;

class Printer {
 public:
  explicit Printer(const TensorImpl& tensor) : tensor_(tensor) {
    while (edge_items_ > 1 && shown_in_all() > 2 * kMaxElements) --edge_items_;
    collect(0, tensor.layout.offset);
    format_cells();
  }

  std::string text() {
    if (tensor_.numel == 0) return "[]";
    write(0);
    return text_;
  }

 private:
  bool abridges(int dim) const { return tensor_.numel > kMaxElements && tensor_.layout.sizes[dim] > 2 * edge_items_; }
  int64_t shown(int dim) const { return abridges(dim) ? 2 * edge_items_ : tensor_.layout.sizes[dim]; }

  int64_t shown_in_all() const {
    int64_t count = 1;
    for (int dim = 0; dim < tensor_.rank(); ++dim) count *= shown(dim);
    return count;
  }

  // Only what is shown is read, so a huge tensor prints at once.
  void collect(int dim, int64_t offset) {
    if (tensor_.numel == 0) return;
    if (dim == tensor_.rank()) {
      values_.push_back(alias(tensor_, {{}, {}, offset}).item());
      return;
    }
    for (int64_t i = 0; i < shown(dim); ++i) {
      const int64_t index = i < edge_items_ ? i : i + tensor_.layout.sizes[dim] - shown(dim);
      collect(dim + 1, offset + index * tensor_.layout.strides[dim]);
    }
  }

  // All floats get the same notation, so that the columns line up.
  void format_cells() {
    bool scientific = false;
    for (const Scalar value : values_) {
      const double size = std::abs(value.toDouble());
      scientific = scientific || (std::isfinite(size) && size != 0 && (size >= 1e6 || size < 1e-3));
    }
    for (const Scalar value : values_) {
      if (!value.isFloatingPoint() || std::isnan(value.toDouble())) {
        cells_.push_back(value.isFloatingPoint() ? "nan" : to_text(value));
      } else {
        cells_.push_back(fmt::format(fmt::runtime(scientific ? "{:.4e}" : "{:.4f}"), value.toDouble()));
      }
      width_ = std::max(width_, cells_.back().size());
    }
  }

  void separate(int dim) {
    const auto line_breaks = static_cast<size_t>(tensor_.rank() - 1 - dim);
    const size_t column = text_.size() - (text_.rfind('\n') + 1);
    if (line_breaks == 0 && column + width_ + 3 <= kLineWidth) {
      text_ += ", ";
    } else {
      text_ += "," + std::string(std::clamp<size_t>(line_breaks, 1, 2), '\n') + std::string(dim + 1, ' ');
    }
  }

  void write(int dim) {
    if (dim == tensor_.rank()) {
      text_ += fmt::format("{:>{}}", cells_[next_cell_++], width_);
      return;
    }
    text_ += '[';
    for (int64_t i = 0; i < shown(dim); ++i) {
      if (i > 0) separate(dim);
      if (i == edge_items_ && abridges(dim)) {
        text_ += "...";
        separate(dim);
      }
      write(dim + 1);
    }
    text_ += ']';
  }

  const TensorImpl& tensor_;
  int64_t edge_items_ = 3;
  std::vector<Scalar> values_;
  std::vector<std::string> cells_;
  size_t width_ = 0;
  size_t next_cell_ = 0;
  std::string text_;
};

}  // namespace

std::ostream& detail::print(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << "undefined tensor";
  return out << Printer(impl(tensor)).text() << '\n'
             << tensor.dtype() << ' ' << tensor.sizes() << " on " << tensor.device()
             << (tensor.requires_grad() ? ", requires grad" : "");
}

}  // namespace tapewatch
