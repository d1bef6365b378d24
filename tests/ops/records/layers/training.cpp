// Records of normalisation, dropout and losses.
#include <cmath>

#include "tests/support/references.h"

namespace testing {
namespace {

constexpr double kEps = 0.01;

// A case for a normalisation. The input is viewed with shape `grouped`, and the mean and variance are over the dims
// that are 1 in `kept`. The weight and bias have shape `parameter`, and broadcast with shape `spread`.
Case normalises(const Index& sizes, const Index& grouped, const Index& kept, const Index& parameter,
                const Index& spread, const Op& run) {
  return {{{sizes}, {parameter}, {parameter}}, run, [=](const Arrays& x) {
            const Array groups{grouped, x[0].values};
            const Array standard = broadcast([](const Values& v) { return (v[0] - v[1]) / std::sqrt(v[2] + kEps); })(
                {groups, reduced(groups, kept, mean_of),
                 reduced(groups, kept, [](const Values& v) { return variance_of(v, 0); })});
            return broadcast([](const Values& v) { return v[0] * v[1] + v[2]; })(
                {{sizes, standard.values}, {spread, x[1].values}, {spread, x[2].values}});
          }};
}

Array finished(const Array& losses, int64_t reduction, double total_weight) {
  return reduction == tw::Reduction::None
             ? losses
             : Array{{}, {sum_of(losses.values) / (reduction == tw::Reduction::Mean ? total_weight : 1)}};
}

using Loss = std::function<Tensor(const Tensors&, int64_t)>;

// Cases for an elementwise loss: one for each reduction, and one with empty inputs.
std::vector<Case> pointwise(size_t operands, const Loss& loss, const std::function<double(const Values&)>& element) {
  std::vector<Case> cases;
  for (const int64_t variant : {0, 1, 2, 3}) {
    std::vector<Sample> inputs(operands, {{3}});
    inputs[0] = inputs[1] = {{variant < 3 ? 2 : 0, 3}};
    const int64_t reduction = std::min<int64_t>(variant, tw::Reduction::Sum);
    cases.push_back({inputs, RUN(loss(x, reduction)),
                     [=](const Arrays& x) { return finished(broadcast(element)(x), reduction, 6); }});
  }
  return cases;
}

Array log_softmax_of(const Array& x) {
  const auto total = [](Values v) {
    for (double& value : v) value = std::exp(value);
    return std::log(sum_of(v));
  };
  return broadcast([](const Values& v) { return v[0] - v[1]; })({x, reduced(x, {x.sizes[0], 1, 2}, total)});
}

// Cases for cross_entropy_loss if `of_scores`, and otherwise for nll_loss. The input is [batch, 3, 2], the class
// weights are from 1 to 2, and ignore_index is 7.
std::vector<Case> by_class(bool of_scores, double smoothing) {
  std::vector<Case> cases;
  for (const int64_t variant : {0, 1, 2, 3}) {
    const int64_t reduction = std::min<int64_t>(variant, tw::Reduction::Sum), batch = variant < 3 ? 2 : 0;
    const Index classes = batch > 0 ? Index{2, 7, 0, 2} : Index{};
    const auto reference = [=](const Arrays& x) {
      const Array logs = of_scores ? log_softmax_of(x[0]) : x[0];
      double total_weight = 0;
      const Array losses = Array::generate({batch, 2}, [&](const Index& i) {
        const int64_t wanted = classes[2 * i[0] + i[1]];
        double loss = 0;
        for (int64_t c = 0; c < 3 && wanted != 7; ++c)
          loss -= (smoothing / 3 + (c == wanted ? 1 - smoothing : 0)) * x[1].values[c] * logs.at({i[0], c, i[1]});
        total_weight += wanted != 7 ? x[1].values[wanted] : 0;
        return loss;
      });
      return finished(losses, reduction, total_weight);
    };
    cases.push_back(
        {{{{batch, 3, 2}}, {{3}, 1, 2}},
         RUN(of_scores ? tw::cross_entropy_loss(x[0], index_for(x[0], classes, {batch, 2}), x[1].clone(), reduction, 7,
                                                smoothing)
                       : tw::nll_loss(x[0], index_for(x[0], classes, {batch, 2}), x[1].clone(), reduction, 7)),
         reference});
  }
  return cases;
}

std::vector<Case> cross_entropy_cases() {
  std::vector<Case> cases = by_class(true, 0);
  cases.push_back(by_class(true, 0.25)[1]);
  cases.push_back({{{{2, 3, 2}}, {{2, 3, 2}, 0, 1}}, RUN(tw::cross_entropy_loss(x[0], x[1])), [](const Arrays& x) {
                     return finished(
                         broadcast([](const Values& v) { return -v[0] * v[1]; })({log_softmax_of(x[0]), x[1]}),
                         tw::Reduction::Mean, 4);
                   }});
  return cases;
}

// Applies dropout with a fixed seed and then undoes it, so that the result should equal `x`.
Tensor restored(const Tensor& x, bool in_place = false) {
  tw::manual_seed(2);
  const Tensor dropped = in_place ? tw::dropout_(x.clone(), 0.75, true) : tw::dropout(x, 0.75, true);
  return tw::where(dropped == 0, x, dropped / 4);
}

Case by_root_mean_square(int64_t rows) {
  return {
      {{{rows, 3}}, {.sizes = {3}, .is_optional = true}}, RUN(tw::rms_norm(x[0], 3, x[1], kEps)), [=](const Arrays& x) {
        const Array squares = broadcast([](const Values& v) { return v[0] * v[0]; })({x[0]});
        return broadcast([](const Values& v) { return v[0] * v[1] / std::sqrt(v[2] + kEps); })(
            {x[0], x[1], reduced(squares, {rows, 1}, mean_of)});
      }};
}

double huber(double error, double delta) {
  return std::abs(error) < delta ? error * error / 2 : delta * (std::abs(error) - delta / 2);
}

}  // namespace

Records training_records() {
  const Tensor m = tw::ones({2, 3}), classes = tw::tensor({0, 2});
  const Reference same = broadcast([](const Values& v) { return v[0]; });
  const Case inference{{{{2, 3}}, {{3}}, {{3}, 1, 2}},
                       RUN(tw::batch_norm(x[0], {}, {}, x[1], x[2], false, 0.1, kEps)),
                       broadcast([](const Values& v) { return (v[0] - v[1]) / std::sqrt(v[2] + kEps); })};
  const auto logistic = [](const Values& v) {
    const double chance = 1 / (1 + std::exp(-v[0]));
    return -v[2] * (v[3] * v[1] * std::log(chance) + (1 - v[1]) * std::log(1 - chance));
  };
  return {
      {"batch_norm",
       {normalises({2, 3, 2}, {2, 3, 2}, {1, 3, 1}, {3}, {3, 1},
                   RUN(tw::batch_norm(x[0], x[1], x[2], {}, {}, true, 0.1, kEps))),
        normalises({0, 3}, {0, 3}, {1, 3}, {3}, {3}, RUN(tw::batch_norm(x[0], x[1], x[2], {}, {}, true))), inference},
       {ERROR("the weight must have shape [3], got [2, 3]", tw::batch_norm(m, m, {}, {}, {}, true)),
        ERROR("needs the running mean and variance", tw::batch_norm(m, {}, {}, {}, {}, false)),
        ERROR("more than 1 value for each channel", tw::batch_norm(m.slice(0, 1), {}, {}, {}, {}, true))}},
      {"layer_norm",
       {normalises({2, 3, 2}, {2, 6}, {2, 1}, {3, 2}, {3, 2}, RUN(tw::layer_norm(x[0], {3, 2}, x[1], x[2], kEps))),
        normalises({0, 3}, {0, 3}, {0, 1}, {3}, {3}, RUN(tw::layer_norm(x[0], 3, x[1], x[2])))},
       {ERROR("must be the last dims", tw::layer_norm(m, 2)),
        ERROR("eps must not be negative", tw::layer_norm(m, 3, {}, {}, -1))}},
      {"group_norm",
       {normalises({2, 4, 2}, {2, 2, 4}, {2, 2, 1}, {4}, {4, 1}, RUN(tw::group_norm(x[0], 2, x[1], x[2], kEps))),
        normalises({0, 2}, {0, 2}, {0, 1}, {2}, {2}, RUN(tw::group_norm(x[0], 1, x[1], x[2])))},
       {ERROR("2 groups must divide the 3 channels", tw::group_norm(m, 2)),
        ERROR("[batch, channels, ...]", tw::group_norm(m[0], 1))}},
      {"instance_norm",
       {normalises({2, 2, 3}, {2, 2, 3}, {2, 2, 1}, {2}, {2, 1},
                   RUN(tw::instance_norm(x[0], x[1], x[2], {}, {}, true, 0.1, kEps))),
        normalises({0, 2, 3}, {0, 2, 3}, {0, 2, 1}, {2}, {2, 1}, RUN(tw::instance_norm(x[0], x[1], x[2])))},
       {ERROR("needs more than 1 value", tw::instance_norm(m)),
        ERROR("needs the running mean", tw::instance_norm(m, {}, {}, {}, {}, false))}},
      {"rms_norm",
       {by_root_mean_square(2), by_root_mean_square(0)},
       {ERROR("must be the last dims", tw::rms_norm(m, 2))}},
      {"huber_loss",
       pointwise(
           2, [](const Tensors& x, int64_t how) { return tw::huber_loss(x[0], x[1], how, 1.5); },
           [](const Values& v) { return huber(v[0] - v[1], 1.5); }),
       {ERROR("delta must be positive, got 0", tw::huber_loss(m, m, 1, 0))}},
      {"smooth_l1_loss",
       pointwise(
           2, [](const Tensors& x, int64_t how) { return tw::smooth_l1_loss(x[0], x[1], how, 0.5); },
           [](const Values& v) { return 2 * huber(v[0] - v[1], 0.5); }),
       {ERROR("beta must not be negative", tw::smooth_l1_loss(m, m, 1, -1))}},
      {"kl_div",
       pointwise(
           2,
           [](const Tensors& x, int64_t how) {
             return how == 0 ? tw::kl_div(x[0], x[1].exp(), how) : tw::kl_div(x[0], x[1], how, true);
           },
           [](const Values& v) { return std::exp(v[1]) * (v[1] - v[0]); }),
       {ERROR("got int64", tw::kl_div(m, classes))}},
      {"dropout",
       {{{{{4, 5}}}, RUN(restored(x[0])), same},
        {{{{3}}}, RUN(tw::dropout(x[0], 0.5, false) * 1), same},
        {{{{0}}}, RUN(restored(x[0])), same}},
       {ERROR("must be from 0 to 1, got 1.5", tw::dropout(m, 1.5, true))}},
      {"dropout_",
       {{{{{4, 5}}}, RUN(restored(x[0], true)), same}, {{{{0}}}, RUN(restored(x[0], true)), same}},
       {ERROR("to a leaf", tw::dropout_(leaf({1}), 0.5, true))}},
      {"mse_loss",
       pointwise(
           2, [](const Tensors& x, int64_t how) { return tw::mse_loss(x[0], x[1], how); },
           [](const Values& v) { return (v[0] - v[1]) * (v[0] - v[1]); }),
       {ERROR("the reduction must be 0 (none), 1 (mean) or 2 (sum), got 3", tw::mse_loss(m, m, 3))}},
      {"l1_loss",
       pointwise(
           2, [](const Tensors& x, int64_t how) { return tw::l1_loss(x[0], x[1], how); },
           [](const Values& v) { return std::abs(v[0] - v[1]); }),
       {ERROR("l1_loss: shapes [2, 3] and [3, 2]", tw::l1_loss(m, m.t()))}},
      {"binary_cross_entropy_with_logits",
       pointwise(
           4,
           [](const Tensors& x, int64_t how) {
             return tw::binary_cross_entropy_with_logits(x[0], x[1], x[2], x[3], how);
           },
           logistic),
       {ERROR("must have the input's shape", tw::binary_cross_entropy_with_logits(m, m[0])),
        ERROR("the pos_weight of shape [2]", tw::binary_cross_entropy_with_logits(m, m, {}, m.t()[0]))}},
      {"nll_loss",
       by_class(false, 0),
       {ERROR("nll_loss: index 3 is out of range for a dim of size 3", tw::nll_loss(m, classes + 1)),
        ERROR("needs a target of shape [3], got [2]", tw::nll_loss(m.t(), classes)),
        ERROR("as integers", tw::nll_loss(m, m))}},
      {"cross_entropy_loss",
       cross_entropy_cases(),
       {ERROR("the weight must have shape [3]", tw::cross_entropy_loss(m, classes, m)),
        ERROR("the smoothing must be from 0 to 1", tw::cross_entropy_loss(m, classes, {}, 1, -100, 2))}},
  };
}

}  // namespace testing
