#pragma once

#include <tapewatch/tapewatch.h>

#include <map>
#include <optional>
#include <string>

struct Settings {
  std::optional<std::string> input;
  std::optional<int64_t> steps;
  int64_t seeds = 1, batch = 64, channels = 64;
  std::string device = "cpu";
  bool naive = false;
};

class Arrays {
 public:
  explicit Arrays(std::map<std::string, tapewatch::Tensor> tensors) : tensors_(std::move(tensors)) {}

  bool has(const std::string& name) const { return tensors_.contains(name); }
  // Throws if the array is missing, is empty or does not have `dims` dims.
  const tapewatch::Tensor& get(const std::string& name, int64_t dims) const;

 private:
  std::map<std::string, tapewatch::Tensor> tensors_;
};

void classify_papers(const Arrays& arrays, const Settings& settings);

Arrays made_up_motion();
void predict_poses(const Arrays& arrays, const Settings& settings);
