// Runs one workload and prints: median ms per step, checksum, FLOPs, bytes, peak bytes.
// usage: worker NAME SIZE VARIANT STEPS MILLISECONDS [DEVICE]
// It runs at least that many warm steps, and for at least that long.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <vector>

#include "workloads.h"

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 5 && words.size() != 6)
    throw std::invalid_argument("usage: worker NAME SIZE VARIANT STEPS MILLISECONDS [DEVICE]");
  const Workload workload =
      make_workload(words[0], std::stoll(words[1]), words[2], words.size() > 5 ? words[5] : "cpu");
  const size_t steps = std::max<size_t>(std::stoul(words[3]), 1);
  workload.step();
  const double checksum = workload.checksum();

  std::vector<double> times;
  for (double left = std::stod(words[4]); times.size() < steps || left > 0; left -= times.back()) {
    const auto start = std::chrono::steady_clock::now();
    workload.step();
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  std::printf("%.6g %.9g %.9g %.9g %.9g\n", times[times.size() / 2], checksum, workload.flops, workload.bytes,
              peak_bytes());
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "worker: %s\n", error.what()));
  return 1;
}
