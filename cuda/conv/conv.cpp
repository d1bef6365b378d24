// Chooses and runs the algorithm for a pass of a convolution. The candidates are our own kernels and cuDNN's plans.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <set>

#include "cuda/conv/cudnn_choice.h"
#include "cuda/runtime/kernels.h"

namespace tapewatch::detail::gpu {
namespace {

constexpr const char* kDirect = "direct";
constexpr const char* kDepthwise = "depthwise";
constexpr size_t kMaxTimedPlans = 10;
constexpr size_t kMaxCachedChoices = 1024;

}  // namespace

// A cuDNN plan or, without `plan`, our own kernel of that name.
struct ConvCandidate {
  const char* name = kDirect;
  std::optional<SplitPlan> plan;
};

// The key of the cache of choices: the problem, the settings, and the forced candidate.
using ConvKey = std::pair<std::vector<int64_t>, std::string>;

struct ConvState {
  std::map<ConvKey, std::shared_ptr<const ConvCandidate>> choices;
  // The choices that graphs share. They are destroyed here, after a wait, since a graph may be destroyed while queued.
  std::set<std::shared_ptr<const ConvCandidate>> captured;
  // The plans' names, which must outlive the cache because the timer keeps pointers to them.
  std::set<std::string> names;
};

namespace {

// cuDNN's kernels are implicit GEMMs with tiles of 32 channels or more, which few channels leave mostly empty. Our
// input gradient launches a kernel for each phase, so large strides go to cuDNN.
bool suits_direct_kernels(const ConvCall& call) {
  const int64_t inputs = call.shape.in_channels / call.shape.groups,
                outputs = call.shape.out_channels / call.shape.groups;
  int64_t phases = 1;
  for (const ConvAxis& axis : call.shape.axes) phases *= std::min(axis.stride, axis.in);
  return inputs * outputs <= 64 && (call.pass != ConvPass::InputGradient || phases <= 64);
}

// Returns the name of our kernel to run, or null if the choice needs cuDNN's plans or timing.
const char* choose_own_kernel(const ConvCall& call, const cuda::Settings& settings, const std::string& forced) {
  // Our kernels would have to transpose arrays with the channels last, which cuDNN takes as they are.
  const bool by_rule = forced.empty() && !settings.time_candidates && !call.shape.channels_last;
  if ((by_rule || forced == kDepthwise) && has_depthwise_kernel(call)) return kDepthwise;
  return forced == kDirect || (by_rule && suits_direct_kernels(call)) ? kDirect : nullptr;
}

void run_own_kernel(const StreamGuard& guard, const char* name, const ConvCall& call);

// Runs our kernel on contiguous copies of arrays that have the channels last.
void run_on_transposes(const StreamGuard& guard, const char* name, const ConvCall& call) {
  const std::array layouts = {call.shape.x_layout(), call.shape.w_layout(), call.shape.y_layout()};
  const auto bytes = [&](size_t i) { return layouts[i].numel() * size_of(call.dtype); };
  const Scratch<std::byte> x(guard, bytes(0)), w(guard, bytes(1)), y(guard, bytes(2));
  const std::array<void*, 3> arrays = {call.x, call.w, call.y}, copies = {x.data(), w.data(), y.data()};
  const auto copy = [&](size_t i, bool back) {
    const int64_t* const strides = layouts[i].strides.data();
    guard.backend().run(ElementwiseCall(kElementwiseKernel<functors::Identity>, call.dtype,
                                        back ? arrays[i] : copies[i], {back ? copies[i] : arrays[i]}, layouts[i].sizes,
                                        {back ? strides : nullptr, back ? nullptr : strides}));
  };
  const size_t result = call.pass == ConvPass::InputGradient ? 0 : call.pass == ConvPass::WeightGradient ? 1 : 2;
  for (const size_t other : {result + 1, result + 2}) copy(other % 3, false);
  ConvCall contiguous{call.pass, call.dtype, call.shape, x.data(), w.data(), y.data(), call.bias};
  contiguous.shape.channels_last = false;
  run_own_kernel(guard, name, contiguous);
  copy(result, true);
}

void run_own_kernel(const StreamGuard& guard, const char* name, const ConvCall& call) {
  if (call.shape.channels_last) return run_on_transposes(guard, name, call);
  const bool is_weight_gradient = call.pass == ConvPass::WeightGradient;
  if (name == kDepthwise)
    return is_weight_gradient ? conv_backward_weight_depthwise(guard, call) : conv_depthwise(guard, call);
  is_weight_gradient ? conv_backward_weight_direct(guard, call) : conv_direct(guard, call);
}

void add_bias(const StreamGuard& guard, const ConvCall& call) {
  const Layout y = call.shape.y_layout();
  const std::array<int64_t, 5> bias_strides = {0, 1, 0, 0, 0};
  guard.backend().run(ElementwiseCall(kElementwiseKernel<functors::Add>, call.dtype, call.y, {call.y, call.bias},
                                      y.sizes, {y.strides.data(), y.strides.data(), bias_strides.data()}));
}

SplitPlan::Outcome try_to_run(const StreamGuard& guard, const ConvCandidate& candidate, const ConvCall& call) {
  if (!candidate.plan) {
    run_own_kernel(guard, candidate.name, call);
    return {true, ""};
  }
  SplitPlan::Outcome outcome = candidate.plan->run(guard, call);
  if (outcome.ran() && call.bias != nullptr) add_bias(guard, call);
  return outcome;
}

class CandidateChooser {
 public:
  CandidateChooser(const StreamGuard& guard, ConvState& state, const ConvCall& call, const cuda::Settings& settings)
      : guard_(guard), state_(state), call_(call), search_(guard, call, settings) {}

  // Takes cuDNN's first working plan. The fallback is our direct kernel and not the catch-all engine: both take any
  // convolution, but ours reuses the inputs that it loads.
  ConvCandidate by_rule() {
    const std::vector<SplitPlan> found = search_.working_plans(1, false);
    return !found.empty() ? candidate_of(found[0])
                          : ConvCandidate{has_depthwise_kernel(call_) ? kDepthwise : kDirect, {}};
  }

  ConvCandidate fastest() {
    std::vector<ConvCandidate> candidates;
    for (const SplitPlan& plan : search_.working_plans(kMaxTimedPlans, false)) candidates.push_back(candidate_of(plan));
    candidates.emplace_back();
    if (has_depthwise_kernel(call_)) candidates.push_back({kDepthwise, {}});
    std::vector<float> times;
    const UniqueEvent start = make_event(cudaEventDefault), end = make_event(cudaEventDefault);
    for (const ConvCandidate& candidate : candidates) {
      // The warm-up call loads the code, and keeps the device busy while the timed call is queued.
      try_to_run(guard_, candidate, call_);
      check(cudaEventRecord(start.get(), guard_.stream()), "record an event");
      const bool ran = try_to_run(guard_, candidate, call_).ran();
      check(cudaEventRecord(end.get(), guard_.stream()), "record an event");
      check(cudaEventSynchronize(end.get()), "finish the queued work");
      times.push_back(HUGE_VALF);
      if (ran) check(cudaEventElapsedTime(&times.back(), start.get(), end.get()), "time a convolution");
    }
    return candidates[std::ranges::min_element(times) - times.begin()];
  }

  ConvCandidate named(const std::string& name) {
    const std::vector<SplitPlan> found =
        search_.working_plans(1, true, name == "cudnn" ? "" : name.substr(0, name.find('/')));
    if (!found.empty()) return candidate_of(found[0]);
    std::string others = has_depthwise_kernel(call_) ? fmt::format("{}, {}", kDepthwise, kDirect) : kDirect;
    for (const SplitPlan& plan : search_.working_plans(SIZE_MAX, true)) others += ", " + plan.name;
    if (const std::string bug = known_cudnn_bug(call_.shape); !bug.empty()) others += ". " + bug;
    fail(R"(the forced candidate "{}" cannot do this convolution under the current cuda::Settings and in the free )"
         "memory; these can: {}",
         printable(name), others);
  }

 private:
  ConvCandidate candidate_of(const SplitPlan& plan) { return {state_.names.insert(plan.name).first->c_str(), plan}; }

  const StreamGuard& guard_;
  ConvState& state_;
  const ConvCall& call_;
  PlanSearch search_;
};

ConvKey key_of(const ConvCall& call, const cuda::Settings& settings, const std::string& forced) {
  const ConvShape& shape = call.shape;
  ConvKey key{{static_cast<int64_t>(call.pass), static_cast<int64_t>(call.dtype), ConvProblem::of(call).alignment,
               shape.batch, shape.in_channels, shape.out_channels, shape.groups, settings.workspace_bytes},
              forced};
  for (const bool flag :
       {shape.channels_last, settings.allow_tf32, settings.allow_nondeterministic, settings.time_candidates})
    key.first.push_back(flag ? 1 : 0);
  for (const ConvAxis& axis : shape.axes)
    key.first.insert(key.first.end(), {axis.in, axis.kernel, axis.stride, axis.padding, axis.dilation});
  return key;
}

}  // namespace

const char* CudaBackend::run(const ConvCall& call) {
  const StreamGuard guard(*this);
  const cuda::Settings settings = cuda::settings();
  const std::string& forced = call.pass == ConvPass::Forward         ? settings.conv_forward
                              : call.pass == ConvPass::InputGradient ? settings.conv_input_gradient
                                                                     : settings.conv_weight_gradient;
  if (const char* name = choose_own_kernel(call, settings, forced)) {
    run_own_kernel(guard, name, call);
    return name;
  }

  const ConvKey key = key_of(call, settings, forced);
  const auto choose = [&] {
    refuse_capture();  // the trials would become part of the graph
    const DeviceSetup setup(guard);
    if (conv_state_ == nullptr) conv_state_ = new ConvState;
    auto& choices = conv_state_->choices;
    if (choices.size() >= kMaxCachedChoices || choices.contains(key)) {
      wait_quietly();  // queued work may use the plans
      std::erase_if(conv_state_->captured, [](const auto& choice) { return choice.use_count() == 1; });
    }
    if (choices.size() >= kMaxCachedChoices) choices.clear();
    CandidateChooser chooser(guard, *conv_state_, call, settings);
    const ConvCandidate choice = !forced.empty()            ? chooser.named(forced)
                                 : settings.time_candidates ? chooser.fastest()
                                                            : chooser.by_rule();
    choices.insert_or_assign(key, std::make_shared<ConvCandidate>(choice));
  };
  if (conv_state_ == nullptr || !conv_state_->choices.contains(key)) choose();
  for (;; choose()) {  // chooses again if the workspace no longer fits in free memory
    const std::shared_ptr<const ConvCandidate>& chosen = conv_state_->choices.at(key);
    if (Capture* capture = ongoing_capture()) {
      conv_state_->captured.insert(chosen);
      capture->kept_alive.push_back(chosen);
    }
    const SplitPlan::Outcome outcome = try_to_run(guard, *chosen, call);
    if (outcome.ran()) return chosen->name;
    if (outcome.had_memory) {
      fail(R"(cuDNN failed to run the plan {}: {}. cuda::Settings can force another, or "direct")", chosen->name,
           outcome.error);
    }
  }
}

}  // namespace tapewatch::detail::gpu
