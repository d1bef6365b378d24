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
  // Without the keys, a braced list such as {0, 1} would convert to a CallSite and make overloads ambiguous.
  struct Key {};
  constexpr CallSite(Key /*unused*/, Key /*unused*/, const char* file, int line) : file_(file), line_(line) {}

  const char* file_;
  int line_;
};

}  // namespace tapewatch

// Declares the parameter `site`. Pass it on from your own helpers to have them billed to their caller.
#define TAPEWATCH_SITE ::tapewatch::CallSite site = ::tapewatch::CallSite::here()
