// The header of a NumPy .npy file: a magic string, a version, and a Python dict with descr, fortran_order and shape.
#pragma once

#include <string>
#include <vector>

#include "io/file.h"
#include "io/stored_type.h"

namespace tapewatch::detail {

struct NpyHeader {
  StoredType type;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

// Reads versions 1.0 to 3.0, and leaves the file at the first element.
NpyHeader read_npy_header(Input& file);

// Version 1.0, for a C-order array in this machine's byte order.
std::string npy_header_for(ScalarType dtype, IntArrayRef shape);

}  // namespace tapewatch::detail
