// Generates random programs, and shrinks failing ones.
#include "tests/programs/program.h"

#include <algorithm>

#include "tests/programs/run.h"

namespace programs {
namespace {

// A size of at most `room`. Large sizes cluster around the widths of vectors and tiles, where kernels have edge cases.
int64_t draw_size(Rng& rng, int64_t room) {
  if (room < 8 || rng.one_in(3)) return 1 + rng.below(std::min<int64_t>(room, 4));
  if (rng.one_in(2)) return 1 + rng.below(std::min<int64_t>(room, rng.one_in(4) ? 3000 : 70));
  return std::min(room, (int64_t{8} << rng.below(6)) + rng.below(3) - 1);
}

Input draw_input(Rng& rng, bool is_large) {
  Input input{Sizes(is_large ? 1 + rng.below(5) : rng.below(5)), static_cast<Strides>(rng.below(3)), !rng.one_in(4)};
  int64_t room = 100'000;
  for (int64_t& size : input.sizes) room /= size = draw_size(rng, is_large ? room : 4);
  if (rng.one_in(2)) std::reverse(input.sizes.begin(), input.sizes.end());
  if (!input.sizes.empty() && rng.one_in(25)) input.sizes[rng.below(input.sizes.size())] = 0;
  return input;
}

// Removes an input or a step. Steps that used its value use `substitute` instead.
void remove_value(Program& program, size_t value, size_t substitute) {
  if (value < program.inputs.size()) {
    program.inputs.erase(program.inputs.begin() + static_cast<std::ptrdiff_t>(value));
  } else {
    program.steps.erase(program.steps.begin() + static_cast<std::ptrdiff_t>(value - program.inputs.size()));
  }
  for (Step& step : program.steps) {
    for (size_t* operand : {&step.first, &step.second})
      *operand = *operand == value ? substitute : *operand > value ? *operand - 1 : *operand;
  }
}

std::vector<Program> simpler_than(const Program& program) {
  std::vector<Program> simpler;
  const auto copy = [&]() -> Program& { return simpler.emplace_back(program); };
  for (size_t i = program.steps.size(); i-- > 0;) {
    const Step& step = program.steps[i];
    for (const size_t substitute : {step.first, step.second}) {
      if (program.steps.size() > 1) remove_value(copy(), program.inputs.size() + i, substitute);
    }
    if (step.is_in_loss) copy().steps[i].is_in_loss = false;
    if (step.extent > 1) copy().steps[i].extent /= 2;
    if (step.second != 0) copy().steps[i].second = 0;
  }
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const Input& input = program.inputs[i];
    if (i > 0) remove_value(copy(), i, 0);
    if (input.strides != Strides::Contiguous) copy().inputs[i].strides = Strides::Contiguous;
    for (size_t dim = 0; dim < input.sizes.size(); ++dim) {
      Sizes& fewer = copy().inputs[i].sizes;
      fewer.erase(fewer.begin() + static_cast<std::ptrdiff_t>(dim));
      if (input.sizes[dim] > 3) copy().inputs[i].sizes[dim] /= 2;
      if (input.sizes[dim] > 1) --copy().inputs[i].sizes[dim];
    }
  }
  return simpler;
}

}  // namespace

Program draw_program(uint64_t seed, bool is_portable) {
  Rng rng(Rng(seed).bits());
  Program program{{}, {}, rng.one_in(6), rng.one_in(2), is_portable};
  for (int count = 1 + rng.below(3); count > 0; --count) {
    program.inputs.push_back(draw_input(rng, program.is_large));
    if (rng.one_in(2)) program.inputs.back().sizes = program.inputs[0].sizes;
  }
  program.inputs[0].requires_grad = true;

  const std::vector<unsigned> traits = ours::op_traits();
  const unsigned excluded = (program.is_smooth ? kKinked : kPlain) | (is_portable ? kOursOnly : kPlain);
  // Faults often need both a view and a write, so a third of the programs have little else.
  const bool prefers_aliases = rng.one_in(3);
  for (int count = 1 + rng.below(program.is_large ? 6 : 16); count > 0; --count) {
    size_t op = 0;
    do {
      op = rng.below(traits.size());
    } while ((traits[op] & excluded) != 0 ||
             (prefers_aliases && (traits[op] & (kView | kMaybeView | kWrites)) == 0 && !rng.one_in(8)));
    const size_t known = program.inputs.size() + program.steps.size();
    program.steps.push_back({op, rng.one_in(3) ? rng.below(known) : known - 1, rng.below(known),
                             draw_size(rng, program.is_large ? 140 : 4), rng.bits(), rng.one_in(3)});
  }
  return program;
}

Program shrink(Program program, const std::function<bool(const Program&)>& fails) {
  for (;;) {
    const std::vector<Program> simpler = simpler_than(program);
    const auto failing = std::find_if(simpler.begin(), simpler.end(), fails);
    if (failing == simpler.end()) return program;
    program = *failing;
  }
}

}  // namespace programs
