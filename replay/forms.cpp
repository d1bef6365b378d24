// Separates calls into forms and addresses.
#include "replay/forms.h"

#include <algorithm>
#include <bit>

namespace tapewatch::detail::replay {
namespace {

// A call that inherited its base's comparison would equal calls that differ in its own members.
template <class... Calls>
constexpr bool compare_all_members(const std::variant<Calls...>* /*unused*/) {
  return (std::is_same_v<decltype(&Calls::operator==), bool (Calls::*)(const Calls&) const> && ...);
}
static_assert(compare_all_members(static_cast<Call*>(nullptr)));

// Lists a call's operands, and replaces their addresses with the placeholder.
struct AddressRemover {
  void reads(const auto&... members) { (add(members, false), ...); }
  void writes(const auto&... members) { (add(members, true), ...); }

  template <class T>
  void add(const Buffer<T>& member, bool is_written) {
    if (member.data == nullptr) return;
    const auto position =
        static_cast<uint16_t>(reinterpret_cast<const std::byte*>(&member) - reinterpret_cast<std::byte*>(&call));
    size_t i = 0;
    while (i < count && operands[i].position != position) ++i;
    if (i == count) {
      operands[count++] = {position, false, false};
      if (buffers != nullptr) buffers[i] = {member.data, member.storage};
      const_cast<Buffer<T>&>(member) = placeholder();
    }
    (is_written ? operands[i].is_written : operands[i].is_read) = true;
  }

  Call& call;
  Buffer<const void>* buffers;
  size_t count = 0;
  CallForm::Operand operands[kMaxOperands]{};
};

// Gives one name to the gradient formulas that equal a functor's value, so that their calls can be found equal.
ElementwiseKernel as_value_formula(ElementwiseKernel kernel) {
  using namespace functors;
  if (kernel.formula == 0) return kernel;
  if (kernel == kElementwiseKernel<Neg, 1> || kernel == kElementwiseKernel<Sub, 2>) return kElementwiseKernel<Neg>;
  for (const ElementwiseKernel product :
       {kElementwiseKernel<Mul, 1>, kElementwiseKernel<Mul, 2>, kElementwiseKernel<Exp, 1>,
        kElementwiseKernel<Times, 1>, kElementwiseKernel<Times, 2>}) {
    if (kernel == product) return kElementwiseKernel<Times>;
  }
  return kernel;
}

uint64_t hash_of(const Call& call) {
  if (const auto* own = std::get_if<ElementwiseCall>(&call)) {
    uint64_t hash = hash_combine(own->kernel.functor << 8 | own->kernel.formula, own->numel);
    for (int i = 0; i < own->kernel.arity; ++i) {
      uint64_t bits = 0;
      if (own->is_scalar(i) && compute_type(own->dtype) == kFloat32)
        std::memcpy(&bits, own->scalars[i].bytes, sizeof(float));
      if (own->is_scalar(i) && size_of(own->dtype) == sizeof bits) bits = std::bit_cast<uint64_t>(own->scalars[i]);
      hash = hash_combine(hash, bits);
    }
    return hash;
  }
  if (const auto* draw = std::get_if<RandomCall>(&call)) return draw->position.block;
  return hash_combine(call.index(), std::visit([](const auto& own) { return own.cost().bytes; }, call));
}

template <class... Kinds>
bool is_one_of(const Call& call) {
  return (std::holds_alternative<Kinds>(call) || ...);
}

bool can_fail(const Call& call) {
  if (const auto* solve = std::get_if<SolveCall>(&call)) return solve->must_be_regular;
  return is_one_of<CheckCall, GatherCall, ScatterCall, IndexOffsetsCall, RavelIndexCall, CholeskyCall,
                   CrossEntropyCall>(call);
}

}  // namespace

Buffer<void> placeholder() {
  static std::max_align_t nowhere;
  return &nowhere;
}

// Most calls are dense and elementwise, and those need no copy to be compared.
const Form* Forms::find_recent(Backend& backend, const Call& call, Buffer<const void>* buffers) const {
  const auto* own = std::get_if<ElementwiseCall>(&call);
  const Form* form = own != nullptr && own->is_dense() ? recent_[hash_of(call) % recent_.size()] : nullptr;
  const ElementwiseCall* known = form != nullptr && form->backend == &backend ? form->elementwise() : nullptr;
  if (known == nullptr || !known->is_dense() || known->kernel != as_value_formula(own->kernel) ||
      known->dtype != own->dtype || known->numel != own->numel || known->scalar_inputs != own->scalar_inputs) {
    return nullptr;
  }
  for (int i = 0; i < own->kernel.arity; ++i) {
    if (!own->is_scalar(i))
      *buffers++ = own->inputs[i];
    else if (std::memcmp(&own->scalars[i], &known->scalars[i], size_of(compute_type(own->dtype))) != 0)
      return nullptr;
  }
  *buffers = own->out;
  return form;
}

const Form& Forms::of_recorded(Backend& backend, const Call& call, Buffer<const void>* buffers) {
  const Form* recent = find_recent(backend, call, buffers);
  return *(recent != nullptr ? recent : recent_[hash_of(call) % recent_.size()] = &of(backend, call, buffers));
}

const Form& Forms::of(Backend& backend, Call call, Buffer<const void>* buffers, bool is_transfer) {
  if (auto* own = std::get_if<ElementwiseCall>(&call)) own->kernel = as_value_formula(own->kernel);
  AddressRemover remover{call, buffers};
  std::visit([&](const auto& own) { own.for_each_buffer(remover); }, call);
  std::vector<const Form*>& candidates = by_hash_[hash_of(call)];
  for (const Form* known : candidates) {
    if (known->backend == &backend && known->is_transfer == is_transfer && known->call == call) return *known;
  }
  Form form{{call, {remover.operands, remover.operands + remover.count}},
            static_cast<uint32_t>(forms_.size()),
            &backend,
            is_transfer};
  form.can_fail = can_fail(call);
  form.cost = std::visit([](const auto& own) { return own.cost(); }, call);
  // An optimizer's step stays apart, so that its constants are computed only when the calls before it have succeeded.
  form.can_fuse = !is_transfer && !form.can_fail && !form.is_update() && backend.can_fuse(call);
  form.footprints.resize(remover.count);
  find_footprints(form);
  if (form.largest_bytes == 0) form.largest_bytes = form.cost.bytes;
  return *candidates.emplace_back(&forms_.emplace_back(std::move(form)));
}

const Form& Forms::tile_of(const Form& whole, int64_t tiles) {
  Call call = whole.call;
  shrink_to_tile(call, tiles);
  return of(*whole.backend, call);
}

const Form& Forms::copy(Backend& backend, int64_t bytes, bool is_transfer) {
  return of(backend,
            ElementwiseCall(kElementwiseKernel<functors::Identity>, kUInt8, placeholder(), {placeholder()}, bytes),
            nullptr, is_transfer);
}

const Form& Forms::zeros(Backend& backend, ScalarType dtype, int64_t numel) {
  ElementwiseCall call(kElementwiseKernel<functors::Identity>, dtype, placeholder(), {}, numel);
  call.scalar_inputs = 1;
  call.scalars[0] = {};
  return of(backend, call);
}

const Form& Forms::add(Backend& backend, ScalarType dtype, int64_t numel) {
  return of(backend, ElementwiseCall(kElementwiseKernel<functors::Add>, dtype, placeholder(),
                                     {placeholder(), placeholder()}, numel));
}

const Form& Forms::sum(Backend& backend, ScalarType dtype, int64_t numel, int64_t count, int64_t stride) {
  return of(backend, SumCall{dtype, placeholder(), {{count, numel}, {stride, 1}, 0}, 1, 1, placeholder()});
}

}  // namespace tapewatch::detail::replay
