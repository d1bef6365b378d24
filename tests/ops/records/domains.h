// The values that an elementwise op is tested on.
#pragma once

namespace testing {

// Records draw samples from `low` to `high`. Random programs also keep within that range if `is_limited`.
struct Domain {
  double low = -2, high = 2;
  bool is_limited = false;
  bool has_kinks = false;  // the op or its derivative jumps somewhere
};

inline constexpr Domain kAllReals{};
inline constexpr Domain kAllRealsWithKinks{.has_kinks = true};
inline constexpr Domain kModerate{-2, 2, true};  // for ops that grow too fast to be chained
inline constexpr Domain kPositive{0.2, 3, true};
inline constexpr Domain kWithinOne{-0.9, 0.9, true};

}  // namespace testing
