// usage: plugin_host copies PLUGIN... | plugin_host guests PLUGIN GUEST...
// Loads plug-ins and prints their results. This program does not link the library.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <span>
#include <string_view>
#include <vector>

namespace {

void* loaded(const char* path, int visibility) {
  void* const plugin = dlopen(path, RTLD_NOW | visibility);
  if (plugin != nullptr) return plugin;
  std::puts(dlerror());
  std::exit(1);
}

template <class Function>
Function* function_of(void* plugin, const char* name) {
  return reinterpret_cast<Function*>(dlsym(plugin, name));
}

void print_curvature(void* plugin) { std::printf("curvature %g\n", function_of<double()>(plugin, "curvature")()); }

// Each plug-in has its own copy of the library, and is closed while its worker threads still spin.
void run_copies(std::span<char*> paths) {
  std::vector<void*> plugins;
  for (const char* path : paths) print_curvature(plugins.emplace_back(loaded(path, RTLD_LOCAL)));
  for (void* plugin : plugins) {
    print_curvature(plugin);
    dlclose(plugin);
  }
  print_curvature(loaded(paths[0], RTLD_LOCAL));
}

// Each guest is unloaded before the next is loaded, so they are likely to get the same addresses.
void run_guests(const char* provider, std::span<char*> paths) {
  void* const library = loaded(provider, RTLD_GLOBAL);
  std::vector<void*> graphs;
  for (const char* path : paths) {
    void* const guest = loaded(path, RTLD_LOCAL);
    print_curvature(guest);
    graphs.push_back(function_of<void*()>(guest, "record_spoilt_graph")());
    dlclose(guest);
    std::puts(dlopen(path, RTLD_NOW | RTLD_NOLOAD) == nullptr ? "unloaded" : "still loaded");
  }
  for (void* graph : graphs) std::puts(function_of<const char*(void*)>(library, "run_and_free")(graph));
}

}  // namespace

int main(int argc, char** argv) {
  const std::span arguments(argv, static_cast<size_t>(argc));
  if (argc < 3) return 2;
  std::string_view(arguments[1]) == "copies" ? run_copies(arguments.subspan(2))
                                             : run_guests(arguments[2], arguments.subspan(3));
}
