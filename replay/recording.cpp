// Decides whether a recording still holds, and says how two differ.
#include "replay/recording.h"

#include <algorithm>

namespace tapewatch::detail::replay {
namespace {

// If the calls differ only in a scalar, describes that.
std::optional<std::string> changed_scalar(const Form& earlier, const Form& later) {
  if (earlier.elementwise() == nullptr || later.elementwise() == nullptr) return std::nullopt;
  ElementwiseCall patched = *earlier.elementwise();
  const ElementwiseCall& call = *later.elementwise();
  std::string text;
  for (int i = 0; i < call.kernel.arity; ++i) {
    if (!call.is_scalar(i) || !patched.is_scalar(i) || patched.dtype != call.dtype) continue;
    if (std::memcmp(&patched.scalars[i], &call.scalars[i], size_of(call.dtype)) == 0) continue;
    text = fmt::format("a number was {} and is now {}", to_text(to_scalar(&patched.scalars[i], call.dtype)),
                       to_text(to_scalar(&call.scalars[i], call.dtype)));
    patched.scalars[i] = call.scalars[i];
  }
  return patched == call ? std::optional(text) : std::nullopt;
}

constexpr const char* kNumberCure = ". Pass it as a tensor among the inputs, or call reset() after changing it";
constexpr const char* kOtherCalls =
    "the step now makes other calls here, so a branch, a shape or a setting has changed. Give each form of the step a "
    "Replay of its own, or call reset() after the change";

// `equal_forms` remembers the earlier forms that were found equal, by the later ones' ids.
std::optional<Difference> difference_in_call(const Recording& earlier, const Recording& later, uint32_t id,
                                             std::vector<const Form*>& equal_forms) {
  const Instruction &a = earlier.list.instructions[id], &b = later.list.instructions[id];
  const Source& source = later.source_of(id);
  if (equal_forms[b.form->id] != a.form) {
    if (a.form->backend != b.form->backend || a.form->is_transfer != b.form->is_transfer ||
        a.form->call != b.form->call) {
      const std::optional<std::string> scalar = changed_scalar(*a.form, *b.form);
      const bool is_same_line = source.line == earlier.source_of(id).line;
      return scalar && is_same_line ? Difference{source, *scalar + kNumberCure, true} : Difference{source, kOtherCalls};
    }
    equal_forms[b.form->id] = a.form;
  }
  const std::span<const Operand> theirs = earlier.list.operands_of(a), ours = later.list.operands_of(b);
  for (size_t i = 0; i < ours.size(); ++i) {
    const Array& array = later.list.arrays[ours[i].base];
    if (ours[i].base != theirs[i].base || ours[i].offset != theirs[i].offset ||
        array != earlier.list.arrays[ours[i].base] ||
        (array.slot != kNone && later.slots[array.slot].captured != earlier.slots[array.slot].captured)) {
      return Difference{source,
                        "an operand is another tensor, or another part of one, than in an earlier call. Pass it among "
                        "the inputs, or keep one tensor and change it with copy_()"};
    }
    if (array.slot != kNone && later.slots[array.slot].constant != earlier.slots[array.slot].constant)
      return Difference{source, std::string("a number has changed") + kNumberCure, true};
  }
  return std::nullopt;
}

bool have_same_effects(const Recording& earlier, const Recording& later) {
  const auto same_grad = [](const GradUse& a, const GradUse& b) {
    return a.leaf.get() == b.leaf.get() && a.input == b.input && a.before == b.before && a.after == b.after;
  };
  return earlier.results == later.results && std::ranges::equal(earlier.grads, later.grads, same_grad) &&
         std::ranges::equal(earlier.slots, later.slots, {}, &Slot::captured, &Slot::captured) &&
         earlier.host_work.size() == later.host_work.size();
}

}  // namespace

bool Recording::suits_grads(TensorList inputs) const {
  return std::ranges::all_of(grads,
                             [&](const GradUse& use) { return use.grad(inputs).defined() == use.before.has_value(); });
}

bool Recording::can_repeat_host_work() const {
  return std::ranges::all_of(host_work, [](const HostWork& work) { return !work.can_repeat || work.can_repeat(); });
}

bool Recording::is_current() const {
  const auto is_dropped = [](const Slot& slot) { return slot.captured && (*slot.captured)->owners() == 1; };
  return version == model_version && (timing ? &timing->timer() : nullptr) == current_timer() &&
         std::ranges::none_of(slots, is_dropped);
}

std::optional<Difference> first_difference(const Recording& earlier, const Recording& later) {
  std::vector<const Form*> equal_forms(later.forms->size());
  const size_t before = earlier.source_ids.size(), now = later.source_ids.size();
  const auto common = static_cast<uint32_t>(std::min(before, now));
  for (uint32_t id = 0; id < common; ++id) {
    if (std::optional<Difference> found = difference_in_call(earlier, later, id, equal_forms)) return found;
  }
  if (before != now) return Difference{(before > now ? earlier : later).source_of(common), kOtherCalls};
  if (!have_same_effects(earlier, later)) return Difference{std::nullopt, kOtherCalls};
  return std::nullopt;
}

void fail_at(const std::optional<Source>& source, const std::string& cause) {
  if (!source) fail("cannot be replayed: {}", cause);
  const UserCodeFrame boundary;
  const Frame frame(source->op, CallSite::here(source->file, source->line),
                    source->is_backward ? Frame::Kind::Backward : Frame::Kind::Call);
  fail("cannot be replayed: {}", cause);
}

}  // namespace tapewatch::detail::replay
