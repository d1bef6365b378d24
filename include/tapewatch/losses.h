// Loss functions.
#pragma once

#include <optional>

#include "tapewatch/tensor.h"

namespace tapewatch {

namespace Reduction {
enum : int64_t { None, Mean, Sum };
}

Tensor mse_loss(const Tensor& x, const Tensor& target, int64_t reduction = Reduction::Mean, TAPEWATCH_SITE);
Tensor l1_loss(const Tensor& x, const Tensor& target, int64_t reduction = Reduction::Mean, TAPEWATCH_SITE);
// Half the squared error up to `delta`, and linear beyond. smooth_l1_loss is that divided by its `beta`.
Tensor huber_loss(const Tensor& x, const Tensor& target, int64_t reduction = Reduction::Mean, double delta = 1,
                  TAPEWATCH_SITE);
Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, int64_t reduction = Reduction::Mean, double beta = 1,
                      TAPEWATCH_SITE);
// target * (log(target) - x), where x holds log-probabilities, as the target does with `log_target`. A mean divides by
// the number of elements, and not by the batch size.
Tensor kl_div(const Tensor& x, const Tensor& target, int64_t reduction = Reduction::Mean, bool log_target = false,
              TAPEWATCH_SITE);

// x holds log-probabilities, as [classes] or [batch, classes, ...]. The target holds class indices, in the shape of x
// without the class dim. A mean divides by the total weight of the targets that are not ignored.
Tensor nll_loss(const Tensor& x, const Tensor& target, const std::optional<Tensor>& weight = {},
                int64_t reduction = Reduction::Mean, int64_t ignore_index = -100, TAPEWATCH_SITE);
// nll_loss of log_softmax(x). A floating-point target holds probabilities, in the shape of x.
Tensor cross_entropy_loss(const Tensor& x, const Tensor& target, const std::optional<Tensor>& weight = {},
                          int64_t reduction = Reduction::Mean, int64_t ignore_index = -100, double label_smoothing = 0,
                          TAPEWATCH_SITE);
Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target, const std::optional<Tensor>& weight = {},
                                        const std::optional<Tensor>& pos_weight = {},
                                        int64_t reduction = Reduction::Mean, TAPEWATCH_SITE);

}  // namespace tapewatch
