// Runs the passes, and launches the kernels that they leave.
#include "replay/plan.h"

#include <algorithm>
#include <numeric>

#include "core/backend/raw.h"

namespace tapewatch::detail::replay {

Plan::Plan(const Recording& recording, Recording&& equal)
    : forms_(equal.forms), kernel_of_(recording.source_ids.size(), kNone) {
  CallList list = std::move(equal.list);
  std::vector<uint32_t> merged_into(kernel_of_.size());
  std::iota(merged_into.begin(), merged_into.end(), 0);
  const SourceOf source_of = [&](uint32_t id) -> const Source& { return recording.source_of(id); };
  simplify(list, source_of);
  batch(list, source_of, merged_into);
  sum_batches(list, *forms_, merged_into);
  std::vector<Group> groups = fuse(list, *forms_);
  arenas_ = plan_memory(list, groups, static_cast<uint32_t>(recording.slots.size()));
  for (const Group& group : groups) add_kernel(recording, list, group);
  for (uint32_t id = 0; id < kernel_of_.size(); ++id) kernel_of_[id] = kernel_of_[merged_into[id]];

  for (size_t base = 0, slots = recording.slots.size(); base < slots + arenas_.size(); ++base) {
    const Backend& backend =
        *(base < slots ? recording.array_of(recording.slots[base]).backend : arenas_[base - slots].backend);
    if (!backend.device().is_cpu()) device_bases_.push_back(base);
  }
}

void Plan::add_kernel(const Recording& recording, CallList& list, const Group& group) {
  const size_t index = kernels_.size();
  const Instruction& first = group.instructions[0];
  const Form& form = *first.form;
  FusedKernel fused{group.items, group.chunks, group.scratch_bytes, {}, {}};
  fused.instructions.reserve(group.instructions.size());
  fused.operands.reserve(3 * group.instructions.size());
  for (const Instruction& instruction : group.instructions) {
    const std::span<const Operand> operands = list.operands_of(instruction);
    fused.instructions.push_back(instruction.form);
    fused.operands.insert(fused.operands.end(), operands.begin(), operands.end());
    // Of a sum that is split among kernels, the tiles are most of the work.
    if (kernel_of_[instruction.id] == kNone || group.items > 1)
      kernel_of_[instruction.id] = static_cast<uint32_t>(index);
  }
  const CallList& recorded = recording.list;
  Backend* from = recorded.arrays[recorded.operands_of(recorded.instructions[first.id])[0].base].backend;
  Kernel& kernel = kernels_.emplace_back(Kernel{{}, &form, {}, recording.source_of(first.id), from});
  if (group.items > 1 || group.instructions.size() > 1) {
    kernel.fused = form.backend->compile(fused);
  } else {
    kernel.operands = std::move(fused.operands);
  }

  Accelerator* device = as_accelerator(*form.backend);
  if (device != nullptr && !kernel.fused && (form.is_transfer || !device->can_capture(form.call))) device = nullptr;
  if (device == nullptr || segments_.empty() || segments_.back().device != device)
    segments_.push_back({index, index, device});
  Segment& segment = segments_.back();
  ++segment.end;
  if (form.is_update() || form.can_fail) segment.last_ordered = std::max(segment.last_ordered.value_or(0), first.id);
}

void Plan::launch_kernel(const Kernel& kernel) const {
  const Source& source = kernel.source;
  const UserCodeFrame boundary;
  const Frame frame(source.op, CallSite::here(source.file, source.line),
                    source.is_backward ? Frame::Kind::Backward : Frame::Kind::Call);
  if (kernel.fused) return kernel.fused(bases_.data());
  const Form& form = *kernel.form;
  const auto address = [&](size_t i) { return bases_[kernel.operands[i].base] + kernel.operands[i].offset; };
  if (form.is_transfer)
    return raw::copy_between(*form.backend, address(1), *kernel.from, address(0),
                             static_cast<size_t>(form.largest_bytes));
  Call call = form.call;
  for (size_t i = 0; i < kernel.operands.size(); ++i) form.set_address(call, i, address(i));
  launch_any(*form.backend, call);
}

void Plan::launch(const std::vector<std::byte*>& bases, const std::function<void(uint32_t id)>& work_until,
                  ReplayTimer* timing) {
  if (bases_.empty() || std::ranges::any_of(device_bases_, [&](size_t base) { return bases[base] != bases_[base]; })) {
    for (Segment& segment : segments_) segment.graph = {};
    launches_with_bases_ = 0;
  }
  bases_ = bases;
  for (Segment& segment : segments_) {
    if (segment.last_ordered) work_until(*segment.last_ordered);
    const auto launch_each = [&] {
      for (size_t i = segment.begin; i < segment.end; ++i) {
        timing != nullptr ? timing->measure(i, [&] { launch_kernel(kernels_[i]); }) : launch_kernel(kernels_[i]);
      }
    };
    // The timer needs events between the kernels.
    const bool uses_graph = segment.device != nullptr && timing == nullptr;
    if (uses_graph && launches_with_bases_ == 1) segment.graph = segment.device->capture(launch_each);
    (uses_graph && segment.graph) ? segment.graph() : launch_each();
  }
  if (timing == nullptr && launches_with_bases_ < 2) ++launches_with_bases_;
}

}  // namespace tapewatch::detail::replay
