// A guard that sets a variable until the end of the block.
#pragma once

#include <type_traits>

namespace tapewatch::detail {

template <class T>
class Override {
 public:
  Override(T& variable, std::type_identity_t<T> value) : variable_(variable), previous_(variable) { variable = value; }
  ~Override() { variable_ = previous_; }
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;

  T previous() const { return previous_; }

 private:
  T& variable_;
  T previous_;
};

}  // namespace tapewatch::detail
