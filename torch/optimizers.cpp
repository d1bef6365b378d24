// What libtorch's optimizers have beyond the engine's.
#include "torch/optimizers.h"

#include "torch/support.h"

namespace torch {

using detail::CallSite;

void optim::Optimizer::save(serialize::OutputArchive& archive) const {
  for (const auto& [name, tensor] : state_dict()) archive.write(name, tensor);
}

// The archive may hold other things too.
void optim::Optimizer::load(serialize::InputArchive& archive) {
  tapewatch::StateDict own = archive.tensors();
  std::erase_if(own, [](const auto& entry) {
    return !entry.first.starts_with("state.") && !entry.first.starts_with("param_groups.") &&
           !entry.first.starts_with("kind.");
  });
  load_state_dict(own, archive.site());
}

void optim::Optimizer::add_parameters(const std::vector<Tensor>& parameters) {
  std::vector<Tensor>& first = param_groups_.at(0).params();
  first.insert(first.end(), parameters.begin(), parameters.end());
}

Tensor nn::utils::parameters_to_vector(const std::vector<Tensor>& parameters, CallSite site) {
  std::vector<Tensor> parts = parameters;
  for (Tensor& part : parts) part = part.reshape(-1, site);
  return cat(parts, 0, site);
}

void nn::utils::vector_to_parameters(const Tensor& vector, const std::vector<Tensor>& parameters, CallSite site) {
  const detail::OpCall call("vector_to_parameters", site, vector);
  std::vector<int64_t> counts;
  counts.reserve(parameters.size());
  for (const Tensor& parameter : parameters) counts.push_back(parameter.numel());
  const std::vector<Tensor> parts = vector.detach().split(counts);
  for (size_t i = 0; i < parts.size(); ++i) parameters[i].set_data(parts[i].view_as(parameters[i]));
}

}  // namespace torch
