// Cuts source text down to an op's own statement. Reports get passed around, and what stands near an op may be secret.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace tapewatch::detail {

// The same lines without comments, and with "..." for each string.
std::string code_only(std::string_view source);

// Of a line of such code: its statement, or if it has several, those that call one of the ops.
std::string statements_of(std::string_view line, const std::set<std::string>& ops);

}  // namespace tapewatch::detail
