// Saves and loads checkpoints: safetensors files with modules, optimizers, scalars and the random state.
#include "tapewatch/training_state.h"

#include <algorithm>
#include <charconv>

#include "core/generator.h"
#include "io/formats.h"
#include "nn/checkpoint_version.h"
#include "nn/state_loader.h"

namespace tapewatch {

using namespace detail;

namespace {

// The leading dot keeps these keys apart from users' names, which cannot have dots.
constexpr const char *kSeedKey = ".random.seed", *kPositionKey = ".random.position";

template <class Pointer>
constexpr bool kHasStateDict = requires(Pointer part) {
  part->state_dict();
};

template <class T>
void load_scalar(StateLoader& loader, const std::string& name, T& target) {
  const std::optional<Scalar> value = loader.take_scalar(name, Scalar(target).type());
  if (!value) return;
  if (!fits(*value, dtype_of<T>())) return loader.add_mismatch(name, "is out of range for an int");
  loader.on_commit([&target, loaded = value->to<T>()] { target = loaded; });
}

}  // namespace

void detail::check_version(const Input& file, const Metadata& metadata) {
  const auto found = metadata.find(kVersionKey);
  if (found == metadata.end())
    file.refuse("it is not a tapewatch checkpoint; for plain weights, use load_state_dict(load_tensors(path))");
  int version = 0;
  const std::string& text = found->second;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), version);
  if (error != std::errc() || end != text.data() + text.size() || version < 1)
    file.refuse("the checkpoint is damaged: its version is {}", quoted_name(text));
  if (version > kCheckpointVersion)
    file.refuse("it has version {} of the format, and this tapewatch reads up to {}; upgrade it", version,
                kCheckpointVersion);
}

TrainingState& TrainingState::add_part(const std::string& name, Part part, CallSite site) {
  const Frame frame("add", site);
  if (name.empty() || name.find('.') != std::string::npos)
    fail("a name must not be empty or have a dot, got {}", quoted_name(name));
  if (std::ranges::count(parts_, name, &std::pair<std::string, Part>::first) > 0)
    fail("the name {} is taken", quoted_name(name));
  parts_.emplace_back(name, part);
  return *this;
}

void TrainingState::save(const Path& path, CallSite site) const {
  const Frame frame("save", site);
  const RandomPosition random = random_position();
  StateDict tensors = {{kSeedKey, scalar_as_tensor(static_cast<int64_t>(random.seed))},
                       {kPositionKey, scalar_as_tensor(static_cast<int64_t>(random.block))}};
  for (const auto& named : parts_) {
    const auto add_to_file = [&]<class Pointer>(Pointer part) {
      if constexpr (kHasStateDict<Pointer>) {
        for (const auto& [name, tensor] : part->state_dict()) tensors[named.first + "." + name] = tensor;
      } else if constexpr (std::is_same_v<Pointer, const Tensor*>) {
        tensors[named.first] = *part;
      } else {
        tensors[named.first] = scalar_as_tensor(*part);
      }
    };
    std::visit(add_to_file, named.second);
  }
  write_safetensors(path.string(), tensors, checkpoint_metadata());
}

void TrainingState::load(const Path& path, CallSite site) {
  const Frame frame("load", site);
  InputFile file(path.string());
  bool is_checked = false;
  const StateDict tensors = read_any(file, {.keep_16bit_floats = true}, [&](const Metadata& metadata) {
                              check_version(file, metadata);
                              is_checked = true;
                            }).tensors;
  if (!is_checked) check_version(file, {});

  StateLoader loader(tensors);
  const auto seed = loader.take_scalar(kSeedKey, kInt64), block = loader.take_scalar(kPositionKey, kInt64);
  loader.on_commit([&] {
    set_random_position({static_cast<uint64_t>(seed->toLong()), static_cast<uint64_t>(block->toLong())});
  });
  for (const auto& named : parts_) {
    const auto prepare = [&]<class Pointer>(Pointer part) {
      loader.set_prefix(kHasStateDict<Pointer> ? named.first + "." : "");
      if constexpr (kHasStateDict<Pointer>) {
        loader.add(*part);
      } else if constexpr (std::is_same_v<Pointer, const Tensor*>) {
        if (!part->defined()) fail("the tensor {} is undefined; give it its shape first", quoted_name(named.first));
        loader.add(named.first, *part);
      } else {
        load_scalar(loader, named.first, *part);
      }
    };
    std::visit(prepare, named.second);
  }
  loader.commit(file.shown() + " does not fit this training state");
}

StateDict with_prefix_removed(const StateDict& state, std::string_view prefix, CallSite site) {
  const Frame frame("with_prefix_removed", site);
  StateDict found = StateLoader(state).starting_with(std::string(prefix));
  if (found.empty()) fail("none of the {} names starts with {}", state.size(), quoted_name(prefix));
  return found;
}

}  // namespace tapewatch
