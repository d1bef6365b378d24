// Formats values for error messages and printing.
#pragma once

#include <string>
#include <string_view>

#include "tapewatch/array_ref.h"
#include "tapewatch/call_site.h"
#include "tapewatch/device.h"
#include "tapewatch/dtype.h"

namespace tapewatch::detail {

std::string to_text(IntArrayRef values);
std::string to_text(ScalarType dtype);
std::string to_text(Scalar value);
std::string to_text(Device device);
std::string to_text(CallSite site);

// Users' text, safe for a terminal: control characters and invalid UTF-8 become \xNN.
std::string printable(std::string_view text);

}  // namespace tapewatch::detail
