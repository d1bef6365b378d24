// Fits a model to data in Eigen, stops, resumes, and writes files for read_files.py.
#include <tapewatch/eigen.h>
#include <tapewatch/tapewatch.h>
#ifdef WITH_MPI
#include <tapewatch/mpi.h>
#endif

#include <iostream>

#if defined(IS_CONSUMER) && (__has_include("core/frame.h") || __has_include(<torch/unsupported.h>))
#error "the library's own headers, or those of tapewatch::torch, are on the user's include path"
#endif

namespace tw = tapewatch;

namespace {

// Goes on from the checkpoint, if `resumes`.
Eigen::MatrixXf fit(const Eigen::MatrixXf& x, const Eigen::MatrixXf& y, int last, bool resumes) {
  tw::nn::Linear model(3, 2);
  tw::optim::AdamW optimizer(model.parameters(), tw::optim::AdamWOptions(0.05).weight_decay(0));
  int step = 0;
  tw::TrainingState state;
  state.add("model", model).add("optimizer", optimizer).add("step", step);
  if (resumes) state.load("run.safetensors");
  for (; step < last; ++step) {
    optimizer.zero_grad();
    tw::mse_loss(model(tw::from_eigen(x)), tw::from_eigen(y)).backward();
    optimizer.step();
  }
  state.save("run.safetensors");
  return tw::as_eigen<const float>(model.weight);
}

void write_files() {
  tw::StateDict arrays = {{"number", tw::tensor(0.5)}, {"empty", tw::ones({0, 3})}, {"na\u00efve/name", tw::ones({1})}};
  for (const auto& [name, dtype] : {std::pair("bool", tw::kBool),
                                    {"uint8", tw::kUInt8},
                                    {"int32", tw::kInt32},
                                    {"int64", tw::kInt64},
                                    {"float32", tw::kFloat32},
                                    {"float64", tw::kFloat64}}) {
    arrays[name] = tw::arange(15).view({3, 5}).t().to(dtype);
    tw::save_tensor(arrays[name], std::string(name) + ".npy");
  }
  for (const std::string ending : {".npz", ".safetensors"}) {
    tw::save_tensors(arrays, "arrays" + ending);
    tw::save_tensors({}, "nothing" + ending);
  }
}

}  // namespace

int main() try {
#ifdef WITH_MPI
  std::cout << "ranks: " << tw::mpi::World().size() << '\n';
#endif
  const Eigen::MatrixXf x = Eigen::MatrixXf::Random(200, 3), truth = Eigen::MatrixXf::Random(2, 3),
                        y = x * truth.transpose();
  const tw::Profiler profiler("report.html");
  fit(x, y, 20, false);
  const float error = (fit(x, y, 300, true) - truth).norm();
  write_files();
  std::cout << "error " << error << '\n';
  try {
    std::cout << tw::cuda::device_name() << '\n';
  } catch (const tw::Error& refusal) {
    std::cout << refusal.what() << '\n';
  }
  return error < 1e-3 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
