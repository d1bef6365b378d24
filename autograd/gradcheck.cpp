// gradcheck and gradgradcheck: compare the Jacobian from backward with central differences, in float64.
#include "tapewatch/gradcheck.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <ostream>

#include "autograd/record.h"
#include "autograd/subgraph.h"
#include "core/backend/raw.h"
#include "core/kernels/philox.h"
#include "tapewatch/autograd.h"
#include "tapewatch/error.h"

namespace tapewatch {
namespace {

using namespace detail;
using Tensors = std::vector<Tensor>;
using Values = std::vector<double>;

constexpr int64_t kMostDerivatives = int64_t{1} << 26;
// Each derivative is taken with both seeds, so that a backward which mishandles its gradient's size or sign fails too.
constexpr std::array kSeeds = {-2.0, 0.5};
constexpr double kLargestDefaultAtol = 1e-5;
// The error of a central difference is estimated by repeating it with the step times these factors. They are not
// multiples of each other, and the margin is wide, so that rounding errors do not agree by chance.
constexpr std::array kOtherSteps = {0.27, 2.3, 7.3};
constexpr double kErrorMargin = 100;
constexpr double kLongStep = 1e4;
constexpr double kNegligible = 1e-9;

Values values_of(const Tensor& tensor) {
  const Tensor host = raw::converted(impl(tensor), host_backend(), kFloat64);
  const double* first = host.data_ptr<double>();
  return {first, first + host.numel()};
}

// Makes a float64 tensor with the device and the strides of `like`. Kernels often get strides wrong.
Tensor tensor_of(const Values& values, const TensorImpl& like) {
  const Tensor host = allocate(host_backend(), kFloat64, like.sizes());
  std::ranges::copy(values, host.data_ptr<double>());
  Layout layout = like.layout.may_overlap_itself() ? Layout::contiguous(like.sizes()) : like.layout;
  layout.offset = 0;
  Tensor result = alias(impl(allocate(like.backend(), kFloat64, {layout.span()})), layout);
  raw::copy(impl(result), impl(host));
  return result;
}

std::vector<int64_t> element_at(int64_t position, IntArrayRef sizes) {
  std::vector<int64_t> element(sizes.size());
  for (size_t d = sizes.size(); d-- > 0; position /= sizes[d]) element[d] = position % sizes[d];
  return element;
}

// A function to check, its arguments, and the names that messages use for them.
struct Problem {
  std::function<Tensors(const Tensors&)> function;
  Tensors arguments;
  std::vector<size_t> variables;  // the arguments to differentiate by
  std::vector<std::string> output_names;
  size_t input_count;  // an argument past these is the output's gradient
  int order;
  bool create_graph;
};

// Temporarily gives a grad_fn to the inputs that need no gradient, so that the tape shows if they are captured.
class TracedInputs {
 public:
  explicit TracedInputs(const Problem& problem) {
    std::vector<Tensor> proxies;
    for (const size_t index : problem.variables) {
      if (needs_gradient(problem.arguments[index]) || problem.order > 1) continue;
      traced_.push_back(problem.arguments[index]);
      proxies.push_back(traced_.back().detach().requires_grad_());
    }
    for (size_t i = 0; i < traced_.size(); ++i) set_grad_fn(impl(traced_[i]), edge_of(impl(proxies[i])));
  }
  ~TracedInputs() {
    for (const Tensor& input : traced_) set_grad_fn(impl(input), {});
  }
  TracedInputs(const TracedInputs&) = delete;
  TracedInputs& operator=(const TracedInputs&) = delete;

 private:
  Tensors traced_;
};

// The problem's arguments, with the floats copied to float64 and the variables requiring a gradient.
Tensors widened_arguments(const Problem& problem) {
  Tensors arguments = problem.arguments;
  for (Tensor& argument : arguments) {
    if (argument.defined() && argument.is_floating_point()) argument = tensor_of(values_of(argument), impl(argument));
  }
  for (const size_t index : problem.variables) arguments[index].requires_grad_();
  return arguments;
}

double step_at(double centre, double eps) { return eps * std::max(1.0, std::abs(centre)); }

class Comparison {
 public:
  Comparison(const Problem& problem, GradcheckOptions options)
      : problem_(problem), options_(options), arguments_(widened_arguments(problem)) {
    result_.order = problem.order;
  }

  GradcheckResult run() {
    compute_analytic();
    if (!result_.message.empty()) return result_;
    size_t column = 0;
    for (const size_t index : problem_.variables) {
      Values values = values_of(arguments_[index]);
      for (size_t element = 0; element < values.size(); ++element) compare_column(column++, index, values, element);
    }
    judge_borderline();
    if (result_.checked == 0) result_.message = "there is nothing to check: the inputs or the output are empty";
    if (result_.checked > 0 && result_.failed == 0 && problem_.order == 1 && !reaches_inputs_) {
      result_.checked = 0;
      result_.message = "there is nothing to check: the output does not depend on the function's arguments";
    }
    if (result_.failed > 0 && !is_repeatable())
      result_.message = "the function gives different results for the same inputs; so " + result_.message;
    if (result_.failed > 0) {
      result_.message += fmt::format(" ({} of {} derivatives are wrong)", result_.failed, result_.checked);
    }
    return result_;
  }

 private:
  struct Derivative {
    double analytic, numeric;
    size_t index, element, row;
    double error() const { return std::abs(analytic - numeric); }
  };

  void compare_column(size_t column, size_t index, Values& values, size_t element) {
    const Values numeric = central_difference(index, values, element, options_.eps);
    const double step = step_at(values[element], options_.eps);
    Values spread;  // computed once a derivative needs it
    for (size_t row = 0; row < rows_; ++row) {
      const double first = analytic_[0][row * columns_ + column], second = analytic_[1][row * columns_ + column];
      const bool first_is_worse =
          std::isnan(first) || std::abs(first - numeric[row]) >= std::abs(second - numeric[row]);
      const Derivative derivative{first_is_worse ? first : second, numeric[row], index, element, row};
      const double size = std::abs(numeric[row]), excess = derivative.error() - options_.rtol * size;
      const double rounding = 2 * std::numeric_limits<double>::epsilon() * std::abs(centre_[row]) / step;
      if (excess <= 0 && size > rounding) largest_ = std::max(largest_, size);
      if (options_.atol || !(excess > rounding && excess <= kLargestDefaultAtol)) {
        judge(derivative, options_.atol.value_or(kLargestDefaultAtol));
        continue;
      }
      if (spread.empty()) spread = spread_of(numeric, index, values, element);
      const double uncertainty = std::min(kLargestDefaultAtol, rounding + kErrorMargin * spread[row]);
      if (size > uncertainty) largest_ = std::max(largest_, size);
      borderline_.emplace_back(derivative, uncertainty);
    }
  }

  // Judges the small derivatives that were slightly off. The tolerance follows the function's largest values, because
  // cancellation loses whatever is tiny beside those, at any step size.
  void judge_borderline() {
    double scale = largest_;
    for (const double value : centre_) scale = std::max(scale, std::abs(value));
    for (const auto& [derivative, uncertainty] : borderline_) {
      double atol = std::max(uncertainty, kNegligible * std::min(scale, 1.0));
      if (std::abs(derivative.numeric) <= uncertainty) {
        // A numeric zero has no scale of its own. It may also be a slope that only a much longer step resolves.
        atol = std::max(atol, kLargestDefaultAtol * (largest_ > 0 ? std::min(largest_, 1.0) : 1));
        if (derivative.error() > atol && result_.failed == 0) {
          Values values = values_of(arguments_[derivative.index]);
          const Values far = central_difference(derivative.index, values, derivative.element, kLongStep * options_.eps);
          atol = std::max(atol, 2 * std::abs(far[derivative.row]));
        }
      }
      judge(derivative, std::min(atol, kLargestDefaultAtol));
    }
  }

  // For each output, how far its central difference moves when the step changes.
  Values spread_of(const Values& numeric, size_t index, Values& values, size_t element) const {
    Values spread(rows_);
    for (const double factor : kOtherSteps) {
      const Values other = central_difference(index, values, element, factor * options_.eps);
      for (size_t row = 0; row < rows_; ++row) {
        const double gap = std::abs(other[row] - numeric[row]);
        spread[row] = std::max(spread[row], std::isnan(gap) ? HUGE_VAL : gap);
      }
    }
    return spread;
  }

  // Only copies of the inputs are perturbed, so the derivatives of a captured input would go unchecked.
  void look_for_captured_inputs(uint64_t start) {
    const Subgraph graph(outputs_, start);
    for (const size_t index : problem_.variables) {
      const auto reaches = [&](const Tensor& tensor) {
        const Edge edge = edge_of(impl(tensor));
        return std::ranges::any_of(graph.inputs, [&](const Edge& input) { return is_same(input, edge); });
      };
      const Edge original = edge_of(impl(problem_.arguments[index]));
      const bool is_captured =
          reaches(problem_.arguments[index]) ||
          (!reaches(arguments_[index]) && Pruning(graph.inputs, {&original, 1}).reaches(original.node.get()));
      if (!is_captured) continue;
      result_.input = static_cast<int64_t>(index);
      result_.message = fmt::format(
          "the function has captured input {}, which leaves its derivatives unchecked; let it use its argument, which "
          "is a copy",
          index);
      return;
    }
  }

  void compute_analytic() {
    {
      const TracedInputs traced(problem_);
      const uint64_t start = Node::coming_sequence();
      outputs_ = problem_.function(arguments_);
      if (problem_.order == 1) look_for_captured_inputs(start);
    }
    for (const Tensor& output : outputs_) std::ranges::copy(values_of(output), std::back_inserter(centre_));
    Tensors variables;
    for (const size_t index : problem_.variables) variables.push_back(arguments_[index]);
    for (const Tensor& variable : variables) columns_ += variable.numel();
    for (const Tensor& output : outputs_) rows_ += output.numel();
    if (columns_ > 0 && rows_ > kMostDerivatives / columns_) {
      fail("the Jacobian has {} x {} entries, more than {}; check smaller inputs", rows_, columns_, kMostDerivatives);
    }
    try {
      for (const Tensor& output : outputs_) {
        for (int64_t element = 0; element < output.numel(); ++element) {
          for (size_t seed = 0; seed < kSeeds.size(); ++seed) append_row(output, element, variables, seed);
        }
      }
    } catch (const Error& error) {
      // A backward that cannot be differentiated is what gradgradcheck is there to find.
      if (problem_.order == 1) throw;
      result_.message = error.what();
    }
  }

  void append_row(const Tensor& output, int64_t element, const Tensors& variables, size_t seed_index) {
    Tensors gradients(variables.size());
    if (output.requires_grad()) {
      Values seed(output.numel());
      seed[element] = kSeeds[seed_index];
      gradients =
          autograd::grad({output}, variables, {tensor_of(seed, impl(output))}, true, problem_.create_graph, true);
    }
    for (size_t i = 0; i < variables.size(); ++i) {
      reaches_inputs_ = reaches_inputs_ || gradients[i].defined();
      const Values row = gradients[i].defined() ? values_of(gradients[i]) : Values(variables[i].numel());
      for (const double value : row)
        analytic_[seed_index].push_back(value / kSeeds[seed_index] + 0.0);  // adding 0 drops the sign of -0
    }
  }

  Values evaluate(size_t index, const Values& values) const {
    Tensors arguments = arguments_;
    arguments[index] = tensor_of(values, impl(arguments_[index])).requires_grad_();
    Values results;
    for (const Tensor& output : problem_.function(arguments))
      std::ranges::copy(values_of(output), std::back_inserter(results));
    if (results.size() != rows_) fail("the shape of the output changed when input {} was nudged", index);
    return results;
  }

  bool is_repeatable() const {
    const size_t index = problem_.variables[0];
    const Values values = values_of(arguments_[index]);
    const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    return std::ranges::equal(evaluate(index, values), evaluate(index, values), same);
  }

  Values central_difference(size_t index, Values& values, size_t element, double eps) const {
    const double centre = values[element], step = step_at(centre, eps);
    const double high = centre + step, low = centre - step;
    values[element] = high;
    Values slopes = evaluate(index, values);
    values[element] = low;
    const Values below = evaluate(index, values);
    values[element] = centre;
    for (size_t row = 0; row < rows_; ++row) slopes[row] = (slopes[row] - below[row]) / (high - low);
    return slopes;
  }

  void judge(const Derivative& derivative, double atol) {
    const auto& [analytic, numeric, index, element, row] = derivative;
    ++result_.checked;
    const double error = derivative.error(), allowed = atol + options_.rtol * std::abs(numeric);
    if (std::isfinite(error) && error <= allowed) return;
    const double excess = std::isfinite(error) ? error / allowed : HUGE_VAL;
    if (result_.failed++ > 0 && excess <= worst_excess_) return;
    worst_excess_ = excess;

    const bool is_input = index < problem_.input_count;
    result_.input = is_input ? static_cast<int64_t>(index) : -1;
    result_.element = element_at(static_cast<int64_t>(element), arguments_[index].sizes());
    result_.analytic = analytic;
    result_.numeric = numeric;
    size_t output = 0;
    auto position = static_cast<int64_t>(row);
    while (position >= outputs_[output].numel()) position -= outputs_[output++].numel();
    result_.message =
        fmt::format("the derivative of {}, element {}, by {}, element {}: analytic {:.9g}, numeric {:.9g}",
                    problem_.output_names[output], to_text(element_at(position, outputs_[output].sizes())),
                    is_input ? fmt::format("input {}", index) : "the output's gradient", to_text(result_.element),
                    analytic, numeric);
  }

  const Problem& problem_;
  GradcheckOptions options_;
  Tensors arguments_, outputs_;
  size_t rows_ = 0, columns_ = 0;
  std::array<Values, kSeeds.size()> analytic_;
  Values centre_;                                          // the outputs
  double largest_ = 0;                                     // the largest numeric derivative that exceeds its own error
  std::vector<std::pair<Derivative, double>> borderline_;  // small and slightly off, each with its numeric error
  bool reaches_inputs_ = false;
  double worst_excess_ = 0;
  GradcheckResult result_;
};

// The user's ops keep their own lines, in errors and on the tape.
Tensor call_user(const GradcheckFunction& function, const Tensors& inputs) {
  Tensor output;
  {
    const UserCodeFrame frame;
    const Override no_origin(tape.origin, nullptr);
    output = function(inputs);
  }
  if (checked(output, "the function's result").dtype != kFloat64) {
    fail(
        "the function returned {} for float64 inputs, and finite differences need float64; let its dtype follow that "
        "of its inputs",
        output.dtype());
  }
  return output;
}

Problem first_order_problem(const GradcheckFunction& function, const Tensors& inputs, GradcheckOptions options) {
  const double atol = options.atol.value_or(0);
  if (!(options.eps > 0 && atol >= 0 && options.rtol >= 0 && std::isfinite(options.eps + atol + options.rtol))) {
    fail("eps must be positive and the tolerances finite and not negative, got eps {}, atol {}, rtol {}", options.eps,
         atol, options.rtol);
  }
  if (!function) fail("the function is empty");
  const auto call = [&function](const Tensors& arguments) { return Tensors{call_user(function, arguments)}; };
  Problem problem{call, inputs, {}, {"the output"}, inputs.size(), 1, false};
  const bool some_require_grad = std::ranges::any_of(inputs, needs_gradient);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_float = inputs[i].defined() && inputs[i].is_floating_point();
    if (some_require_grad ? needs_gradient(inputs[i]) : is_float) problem.variables.push_back(i);
  }
  if (problem.variables.empty()) fail("none of the {} inputs is a floating-point tensor", inputs.size());
  return problem;
}

// The inputs' gradients, as a function of the inputs and of the output's gradient.
Problem second_order_problem(const Problem& first) {
  Problem second = first;
  second.order = 2;
  second.create_graph = false;
  second.output_names.clear();
  for (const size_t index : first.variables)
    second.output_names.push_back(fmt::format("the gradient of input {}", index));

  const Tensor sample = first.function(widened_arguments(first))[0];
  Values weights;  // drawn without advancing the user's random generator
  for (int64_t i = 0; i < sample.numel(); ++i)
    weights.push_back(uniform_block<double>(philox(1, i), 0.5, 1.5).values[0]);
  second.arguments.push_back(tensor_of(weights, impl(sample)));
  second.variables.push_back(first.input_count);

  second.function = [&first](const Tensors& arguments) {
    const Tensor output = first.function({arguments.begin(), arguments.end() - 1})[0];
    Tensors variables;
    for (const size_t index : first.variables) variables.push_back(arguments[index]);
    Tensors gradients(variables.size());
    if (output.requires_grad()) gradients = autograd::grad({output}, variables, {arguments.back()}, true, true, true);
    for (size_t i = 0; i < variables.size(); ++i) {
      if (!gradients[i].defined()) gradients[i] = tensor_of(Values(variables[i].numel()), impl(variables[i]));
    }
    return gradients;
  };
  return second;
}

GradcheckResult check(const char* name, int order, const GradcheckFunction& function, const Tensors& inputs,
                      GradcheckOptions options, CallSite site) {
  const OpCall call(name, site);
  const Override recording(tape.recording, true);
  const Override widen(thread_state.widen_floats, true);
  const Override no_autocast(tape.autocast, nullptr);
  Problem problem = first_order_problem(function, inputs, options);
  problem.create_graph = order == 2;
  GradcheckResult result = Comparison(problem, options).run();
  if (result && order == 2) result = Comparison(second_order_problem(problem), options).run();
  result.message = result ? fmt::format("{} passed: {} derivatives agree", name, result.checked)
                          : fmt::format("{} failed at {}: {}", name, to_text(site), result.message);
  return result;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const GradcheckResult& result) { return out << result.message; }

GradcheckResult gradcheck(const GradcheckFunction& function, const Tensors& inputs, GradcheckOptions options,
                          CallSite site) {
  return check("gradcheck", 1, function, inputs, options, site);
}

GradcheckResult gradgradcheck(const GradcheckFunction& function, const Tensors& inputs, GradcheckOptions options,
                              CallSite site) {
  return check("gradgradcheck", 2, function, inputs, options, site);
}

}  // namespace tapewatch
