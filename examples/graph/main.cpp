// Graph convolution on one large graph, or on many small ones that share their edges.
#include <stdexcept>

#include "../common/command_line.h"
#include "tasks.h"

namespace tw = tapewatch;

const tw::Tensor& Arrays::get(const std::string& name, int64_t dims) const {
  if (!has(name)) throw std::runtime_error("the input has no array \"" + name + "\"; see --help");
  const tw::Tensor& array = tensors_.at(name);
  if (array.dim() != dims || array.numel() == 0)
    throw std::runtime_error("\"" + name + "\" must have " + std::to_string(dims) + " dims, and not be empty");
  return array;
}

int main(int argc, char** argv) {
  Settings settings;
  CommandLine options("graph", "Trains a graph network, and prints where the time of backward went.");
  options.add_file("--input", settings.input,
                   "A .npz or .safetensors file with edge_index [2, E], and either\n"
                   "positions [frames, joints, 3] and, if known, fps: predicts the next pose; or\n"
                   "x [nodes, features], y, train_idx and test_idx: classifies the nodes.\n"
                   "x_index [2, ones] and x_shape may stand for x. Without a file, a motion is made up");
  options.add_count("--steps", settings.steps, "Training steps: 100 for poses, 200 for nodes");
  options.add_count("--seeds", settings.seeds, "Runs to classify the nodes in");
  options.add_count("--batch", settings.batch, "Clips of poses in a step");
  options.add_count("--channels", settings.channels, "Hidden channels for poses");
  options.add_device(settings.device);
  options.add_flag("--naive", settings.naive, "Make a common mistake: loop over the clips and their frames");
  return options.run(argc, argv, [&] {
    const Arrays arrays = settings.input ? Arrays(tw::load_tensors(*settings.input)) : made_up_motion();
    if (settings.naive && !arrays.has("positions")) throw std::runtime_error("--naive needs an input with positions");
    arrays.has("positions") ? predict_poses(arrays, settings) : classify_papers(arrays, settings);
  });
}
