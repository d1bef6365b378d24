// Builds cuDNN's backend descriptors, queries its heuristics, and executes its plans.
#include "cuda/conv/cudnn_plans.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/layout.h"
#include "cuda/runtime/shared_library.h"

namespace tapewatch::detail::gpu {
namespace {

struct Api {
  TW_IMPORT(cudnn_library, cudnnCreate);
  TW_IMPORT(cudnn_library, cudnnGetVersion);
  TW_IMPORT(cudnn_library, cudnnSetStream);
  TW_IMPORT(cudnn_library, cudnnGetErrorString);
  TW_IMPORT(cudnn_library, cudnnBackendCreateDescriptor);
  TW_IMPORT(cudnn_library, cudnnBackendDestroyDescriptor);
  TW_IMPORT(cudnn_library, cudnnBackendSetAttribute);
  TW_IMPORT(cudnn_library, cudnnBackendGetAttribute);
  TW_IMPORT(cudnn_library, cudnnBackendFinalize);
  TW_IMPORT(cudnn_library, cudnnBackendExecute);
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check_cudnn(cudnnStatus_t status, const char* action) {
  if (status != CUDNN_STATUS_SUCCESS) fail("cuDNN failed to {}: {}", action, api().cudnnGetErrorString(status));
}

// Drops one unused axis, if there is one. cuDNN has more and faster engines for 2D than for 3D, and none for 1D.
std::vector<ConvAxis> described_axes(const ConvShape& shape) {
  std::vector<ConvAxis> axes(std::begin(shape.axes), std::end(shape.axes));
  const auto unused =
      std::ranges::find_if(axes, [](const ConvAxis& axis) { return axis.in == 1 && axis.padding == 0; });
  if (unused != axes.end()) axes.erase(unused);
  // An axis with one output has stride 1 in our shape. cuDNN needs a stride large enough to give no second output.
  for (ConvAxis& axis : axes) {
    if (axis.out == 1) axis.stride = axis.in + 2 * axis.padding - axis.dilation * (axis.kernel - 1);
  }
  return axes;
}

Dims strides_of(Dims sizes, bool channels_last) {
  if (!channels_last) return Layout::contiguous(sizes).strides;
  std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
  Dims strides = Layout::contiguous(sizes).strides;
  std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  return strides;
}

Descriptor make_descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t made = nullptr;
  check_cudnn(api().cudnnBackendCreateDescriptor(type, &made), "make a descriptor");
  return {made, api().cudnnBackendDestroyDescriptor};
}

struct Attribute {
  Attribute(cudnnBackendAttributeName_t key, cudnnBackendAttributeType_t of_type, const void* first, int64_t size = 1)
      : name(key), type(of_type), values(first), count(size) {}
  Attribute(cudnnBackendAttributeName_t key, IntArrayRef integers)
      : Attribute(key, CUDNN_TYPE_INT64, integers.data(), std::ssize(integers)) {}
  Attribute(cudnnBackendAttributeName_t key, const Descriptor& part)
      : name(key), type(CUDNN_TYPE_BACKEND_DESCRIPTOR), descriptor(part.get()) {}

  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  const void* values = nullptr;
  int64_t count = 1;
  void* descriptor = nullptr;
};

// Creates and finalises a descriptor. Returns null if cuDNN rejects it, or if an attribute is a null descriptor.
Descriptor describe(cudnnBackendDescriptorType_t type, std::initializer_list<Attribute> attributes) {
  Descriptor made = make_descriptor(type);
  for (const Attribute& entry : attributes) {
    if (entry.values == nullptr && entry.descriptor == nullptr) return nullptr;
    const void* values = entry.values != nullptr ? entry.values : &entry.descriptor;
    if (api().cudnnBackendSetAttribute(made.get(), entry.name, entry.type, entry.count, values) != CUDNN_STATUS_SUCCESS)
      return nullptr;
  }
  return api().cudnnBackendFinalize(made.get()) == CUDNN_STATUS_SUCCESS ? made : nullptr;
}

// Reads up to `capacity` of an attribute's values, and returns how many it has.
int64_t read(const Descriptor& from, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, void* values,
             int64_t capacity = 1) {
  int64_t count = 0;
  check_cudnn(api().cudnnBackendGetAttribute(from.get(), name, type, capacity, &count, values), "describe a plan");
  return count;
}

// cuDNN's names for one pass's operation and its attributes. kOperations is indexed by ConvPass.
struct OperationNames {
  cudnnBackendDescriptorType_t type;
  cudnnBackendAttributeName_t alpha, beta, convolution, x, w, y;
};
#define TW_OPERATION(type, pass, x, w, y)                                                                     \
  OperationNames {                                                                                            \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_ALPHA, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_BETA, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_CONV_DESC,  \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##x, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##w,         \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##y                                                         \
  }
constexpr std::array kOperations = {TW_OPERATION(FORWARD, FORWARD, X, W, Y),
                                    TW_OPERATION(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                    TW_OPERATION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};

constexpr std::array<int64_t, 3> kArrayIds = {'x', 'w', 'y'};

// Returns all the problem's descriptors. The last is the operation graph, which is null if cuDNN rejects the problem.
std::vector<Descriptor> describe_problem(cudnnHandle_t handle, const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  const std::vector<ConvAxis> axes = described_axes(shape);
  const auto along_axes = [&](int64_t ConvAxis::*field, Dims leading = {}) {
    for (const ConvAxis& axis : axes) leading.push_back(axis.*field);
    return leading;
  };
  const cudnnDataType_t dtype = by_float_type(problem.dtype, CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE);
  const auto array = [&](int64_t id, const Dims& sizes) {
    return describe(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                    {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &dtype},
                     {CUDNN_ATTR_TENSOR_DIMENSIONS, sizes},
                     {CUDNN_ATTR_TENSOR_STRIDES, strides_of(sizes, problem.channels_last)},
                     {CUDNN_ATTR_TENSOR_UNIQUE_ID, id},
                     {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, problem.alignment}});
  };
  const Descriptor x = array(kArrayIds[0], along_axes(&ConvAxis::in, {shape.batch, shape.in_channels}));
  const Descriptor w =
      array(kArrayIds[1], along_axes(&ConvAxis::kernel, {shape.out_channels, shape.in_channels / shape.groups}));
  const Descriptor y = array(kArrayIds[2], along_axes(&ConvAxis::out, {shape.batch, shape.out_channels}));

  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  const Descriptor convolution = describe(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
                                          {{CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(axes)},
                                           {CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &dtype},
                                           {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode},
                                           {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, along_axes(&ConvAxis::padding)},
                                           {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, along_axes(&ConvAxis::padding)},
                                           {CUDNN_ATTR_CONVOLUTION_DILATIONS, along_axes(&ConvAxis::dilation)},
                                           {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, along_axes(&ConvAxis::stride)}});

  const OperationNames& names = kOperations[static_cast<size_t>(problem.pass)];
  const Element one = to_element(1, problem.dtype), zero = to_element(0, problem.dtype);
  const cudnnBackendAttributeType_t scalar_type = by_float_type(problem.dtype, CUDNN_TYPE_FLOAT, CUDNN_TYPE_DOUBLE);
  const Descriptor operation = describe(names.type, {{names.x, x},
                                                     {names.w, w},
                                                     {names.y, y},
                                                     {names.convolution, convolution},
                                                     {names.alpha, scalar_type, one.bytes},
                                                     {names.beta, scalar_type, zero.bytes}});
  return {x,
          w,
          y,
          convolution,
          operation,
          describe(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                   {{CUDNN_ATTR_OPERATIONGRAPH_OPS, operation},
                    {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, &handle}})};
}

std::vector<Descriptor> heuristic_results(const Descriptor& heuristics) {
  if (heuristics == nullptr) return {};
  int64_t count = 0;
  const auto results = [&](std::vector<void*>& into) {
    return api().cudnnBackendGetAttribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                          CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(into), &count,
                                          into.data()) == CUDNN_STATUS_SUCCESS;
  };
  std::vector<void*> handles;
  if (!results(handles)) return {};
  std::vector<Descriptor> descriptors(count);
  for (Descriptor& descriptor : descriptors)
    handles.push_back((descriptor = make_descriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)).get());
  if (!results(handles)) return {};
  descriptors.resize(std::min<size_t>(count, descriptors.size()));
  return descriptors;
}

EngineConfig read_config(const Descriptor& descriptor, ScalarType dtype) {
  const Descriptor engine = make_descriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  void* handle = engine.get();
  read(descriptor, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &handle);
  int64_t index = 0;
  read(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, &index);
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(
      read(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.data(), std::ssize(notes)));
  const auto has = [&](cudnnBackendNumericalNote_t note) { return std::ranges::count(notes, note) > 0; };
  // Tensor cores lose no precision in float64. FFT and Winograd lose some in any dtype.
  const bool tensor_cores = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  const bool rounds = (tensor_cores && dtype == kFloat32) || has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) ||
                      has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) || has(CUDNN_NUMERICAL_NOTE_FFT) ||
                      has(CUDNN_NUMERICAL_NOTE_WINOGRAD);
  return {index,
          fmt::format("cudnn:{}", index),
          tensor_cores,
          rounds,
          has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC),
          descriptor,
          {}};
}

}  // namespace

ConvProblem ConvProblem::of(const ConvCall& call) {
  uintptr_t bits = 16;
  for (const void* array : {call.x, call.w, call.y}) bits |= reinterpret_cast<uintptr_t>(array);
  return {call.pass, call.dtype, call.shape, static_cast<int64_t>(bits & -bits)};
}

bool ConvProblem::is_too_large() const {
  // The sizes are multiplied in double, because a slab includes its padding, which may be wide enough to overflow.
  const int64_t per_filter = shape.in_channels / shape.groups;
  auto inputs = static_cast<double>(shape.batch * shape.in_channels),
       outputs = static_cast<double>(shape.batch * shape.out_channels),
       weights = static_cast<double>(shape.out_channels * per_filter);
  for (const ConvAxis& axis : shape.axes) {
    if (std::max({axis.in + 2 * axis.padding, axis.stride, axis.dilation}) > INT32_MAX) return true;
    inputs *= static_cast<double>(axis.in);
    outputs *= static_cast<double>(axis.out);
    weights *= static_cast<double>(axis.kernel);
  }
  return std::max({inputs, outputs, weights}) > INT32_MAX;
}

Cudnn::Cudnn(const StreamGuard& guard) {
  if (api().cudnnCreate(&handle_) == CUDNN_STATUS_SUCCESS) return;
  guard.backend().empty_cache();  // cuDNN allocates outside our pool
  check_cudnn(api().cudnnCreate(&handle_), "start");
}

// The versions are those of github.com/pytorch/pytorch/pull/166480 and /167024. Which shapes fail is not known.
std::string Cudnn::known_bug(const ConvShape& shape) {
  constexpr size_t kFirstBuggy = 90800, kFirstFixed = 91600;
  const size_t version = api().cudnnGetVersion();
  if (version < kFirstBuggy || version >= kFirstFixed || described_axes(shape).size() < 3) return "";
  return fmt::format("cuDNN 9.{} gets some 3D convolutions wrong on tensor cores, so those plans need 9.16 or later",
                     version / 100 % 100);
}

std::vector<EngineConfig> Cudnn::engine_configs(const ConvProblem& problem) const {
  if (problem.is_too_large()) return {};
  const std::vector<Descriptor> graph = describe_problem(handle_, problem);
  std::vector<EngineConfig> configs;
  std::map<std::string, int> uses;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    const Descriptor heuristics =
        describe(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph.back()},
                                                       {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode}});
    const int64_t earlier = std::ssize(configs);
    for (const Descriptor& descriptor : heuristic_results(heuristics)) {
      EngineConfig& config = configs.emplace_back(read_config(descriptor, problem.dtype));
      if (const int use = ++uses[config.name]; use > 1) config.name += fmt::format(".{}", use);
      config.problem = graph;
    }
    // The fallback list is not ranked, and starts with the oldest engines, which the heuristics seldom choose. So the
    // newest engines are moved to its front.
    if (mode == CUDNN_HEUR_MODE_FALLBACK)
      std::ranges::stable_sort(configs.begin() + earlier, configs.end(), std::greater(), &EngineConfig::engine);
  }
  if (!known_bug(problem.shape).empty())
    std::erase_if(configs, [](const EngineConfig& config) { return config.uses_tensor_cores; });
  return configs;
}

Plan Cudnn::plan(const EngineConfig& config) const {
  Plan made{config,
            describe(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                     {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, &handle_},
                      {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config.descriptor}}),
            0};
  if (made.descriptor != nullptr)
    read(made.descriptor, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &made.workspace_bytes);
  return made;
}

std::string Cudnn::run(const StreamGuard& guard, const Plan& plan, const ConvCall& call, void* workspace) {
  const std::array<void*, 3> arrays = {call.x, call.w, call.y};
  const Descriptor pointers = describe(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
                                       {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kArrayIds},
                                        {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, arrays.data(), 3},
                                        {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &workspace}});
  if (pointers == nullptr) return "it does not take the arrays";
  if (cudaStream_t stream = guard.stream(); stream != stream_) {
    check_cudnn(api().cudnnSetStream(handle_, stream), "change its stream");
    stream_ = stream;
  }
  const cudnnStatus_t status = api().cudnnBackendExecute(handle_, plan.descriptor.get(), pointers.get());
  return status == CUDNN_STATUS_SUCCESS ? "" : api().cudnnGetErrorString(status);
}

}  // namespace tapewatch::detail::gpu
