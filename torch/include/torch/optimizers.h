// torch::optim: tapewatch's optimizers and schedules, with archives.
#pragma once

#include "tapewatch/lr_scheduler.h"
#include "tapewatch/optim.h"
#include "torch/archives.h"

// NOLINTBEGIN(misc-unused-using-decls)
namespace torch::optim {

using tapewatch::optim::OptimizerOptions, tapewatch::optim::OptimizerParamGroup, tapewatch::optim::OptimizerParamState,
    tapewatch::optim::SGDOptions, tapewatch::optim::AdamOptions, tapewatch::optim::AdamWOptions,
    tapewatch::optim::RMSpropOptions, tapewatch::optim::AdagradOptions, tapewatch::optim::LBFGSOptions,
    tapewatch::optim::LRScheduler, tapewatch::optim::StepLR, tapewatch::optim::ReduceLROnPlateauScheduler;

// A user's options and states may override these for their optimizer's save() and load().
template <class Base>
struct WithArchives : Base {
  virtual void serialize(torch::serialize::OutputArchive& /*archive*/) const {}
  virtual void serialize(torch::serialize::InputArchive& /*archive*/) {}
};
template <class Options>
using OptimizerCloneableOptions = WithArchives<tapewatch::optim::OptimizerCloneableOptions<Options>>;
template <class State>
struct OptimizerCloneableParamState : WithArchives<OptimizerParamState> {};

class Optimizer : public tapewatch::optim::Optimizer {
 public:
  virtual void save(serialize::OutputArchive& archive) const;
  virtual void load(serialize::InputArchive& archive);
  // Adds to the first group.
  void add_parameters(const std::vector<Tensor>& parameters);
  size_t size() const { return parameters().size(); }

 protected:
  using tapewatch::optim::Optimizer::Optimizer;
  // A template, so that a braced list is taken as a list of groups.
  template <class = void>
  Optimizer(std::vector<Tensor> parameters, const std::unique_ptr<OptimizerOptions>& defaults, TAPEWATCH_SITE)
      : Optimizer({OptimizerParamGroup(std::move(parameters))}, defaults, site) {}
};

#define TW_OPTIMIZER(Name)                                                      \
  struct Name : tapewatch::detail::BuiltInOptimizer<Name##Options, Optimizer> { \
    using BuiltInOptimizer::BuiltInOptimizer;                                   \
  };                                                                            \
  using Name##ParamState = OptimizerParamState
TW_OPTIMIZER(SGD);
TW_OPTIMIZER(Adam);
TW_OPTIMIZER(AdamW);
TW_OPTIMIZER(RMSprop);
TW_OPTIMIZER(Adagrad);
TW_OPTIMIZER(LBFGS);
#undef TW_OPTIMIZER

}  // namespace torch::optim

namespace torch::nn::utils {
using tapewatch::nn::utils::clip_grad_value_;

// As in libtorch, and unlike in tapewatch::nn, a norm that is not finite is by default no error.
inline double clip_grad_norm_(TensorList parameters, double max_norm, double norm_type = 2,
                              bool error_if_nonfinite = false, TAPEWATCH_SITE) {
  return tapewatch::nn::utils::clip_grad_norm_(parameters, max_norm, norm_type, error_if_nonfinite, site);
}

Tensor parameters_to_vector(const std::vector<Tensor>& parameters, TAPEWATCH_SITE);
void vector_to_parameters(const Tensor& vector, const std::vector<Tensor>& parameters, TAPEWATCH_SITE);

}  // namespace torch::nn::utils
// NOLINTEND(misc-unused-using-decls)
