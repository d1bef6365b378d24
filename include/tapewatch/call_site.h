// The caller's file and line, which every public function takes as a defaulted last argument.
#pragma once

namespace tapewatch {

class CallSite {
 public:
  static constexpr CallSite here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {Key{}, Key{}, file, line};
  }

  constexpr const char* file() const { return file_; }
  constexpr int line() const { return line_; }

 private:
  // Without the Key parameters, a braced list such as {0, 1} would convert to a CallSite and make overloads ambiguous.
  struct Key {};
  constexpr CallSite(Key /*unused*/, Key /*unused*/, const char* file, int line) : file_(file), line_(line) {}

  const char* file_;
  int line_;
};

}  // namespace tapewatch

// Declares the parameter `site`. Give it to your own function and pass `site` on to the ops that it calls, and errors
// and profiles will name that function's caller.
#define TAPEWATCH_SITE ::tapewatch::CallSite site = ::tapewatch::CallSite::here()
