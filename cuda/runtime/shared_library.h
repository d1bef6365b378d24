// NVIDIA's libraries are loaded on first use: a program that stays on the CPU neither needs them nor waits for them.
#pragma once

#include <string>

namespace tapewatch::detail::gpu {

// A dlopen handle, which is never closed.
class SharedLibrary {
 public:
  // Tries the file that the build found, then the dynamic linker's search for `soname`.
  SharedLibrary(const char* path, std::string soname);

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  std::string soname_;
  void* handle_;
};

const SharedLibrary& cublas_library();
const SharedLibrary& cusolver_library();
const SharedLibrary& cudnn_library();

}  // namespace tapewatch::detail::gpu

// Declares a pointer named `function`, and initialises it with the library's function of that name.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TW_IMPORT(library, function) decltype(::function)* function = library().find<decltype(::function)>(#function)
