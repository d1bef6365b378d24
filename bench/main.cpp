// Prints each workload's time, its share of the machine's ceiling, and the ratio to libtorch where that is installed.
#include <fmt/core.h>
#include <tapewatch/tapewatch.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>
#include <optional>
#include <sstream>

#include "bench/ceilings.h"
#include "core/text.h"
#include "profile/statistics.h"

namespace {

using tapewatch::detail::median;

#ifdef PEER_WORKER
constexpr const char* kPeerWorker = PEER_WORKER;
#else
constexpr const char* kPeerWorker = nullptr;
#endif

struct Entry {
  std::string name;
  int64_t size;
  std::vector<std::string> peer_variants;
};

const std::vector<Entry>& usual_entries() {
  static const std::vector<Entry> entries = {
      {"volume", 96, {"contiguous", "channels_last"}},
      {"conv3d", 8, {"contiguous", "channels_last"}},
      {"mlp", 1024, {"contiguous"}},
      {"frame_loop", 1000, {"contiguous"}},
      {"elementwise", 30'000'000, {"contiguous"}},
      {"op_chain", 30'000, {"contiguous"}},
      {"op_chain_timed", 30'000, {}},
  };
  return entries;
}

// NAME or NAME:SIZE
Entry parse_entry(const std::string& word) {
  const size_t colon = word.find(':');
  std::string names;
  for (Entry entry : usual_entries()) {
    names += " " + entry.name;
    if (entry.name != word.substr(0, colon)) continue;
    if (colon == std::string::npos) return entry;
    std::istringstream size(word.substr(colon + 1));
    if (!(size >> entry.size) || !size.eof() || entry.size < 1)
      throw std::runtime_error("a size must be a positive integer");
    return entry;
  }
  throw std::runtime_error("unknown workload; there are:" + names);
}

struct Measurement {
  double ms = 0, checksum = 0, flops = 0, bytes = 0, peak_bytes = 0;
};

Measurement measure(const char* worker, const Entry& entry, const std::string& variant) {
  setenv("BENCH_WORKER", worker, 1);  // so that the shell takes the path as it is
  const std::string command = fmt::format("\"$BENCH_WORKER\" {} {} {} 3 500", entry.name, entry.size, variant);
  FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) throw std::runtime_error(fmt::format("cannot start {}", worker));
  std::string output(256, '\0');
  output.resize(std::fread(output.data(), 1, output.size(), pipe));
  Measurement result;
  std::istringstream fields(output);
  fields >> result.ms >> result.checksum >> result.flops >> result.bytes >> result.peak_bytes;
  if (pclose(pipe) != 0 || !fields)
    throw std::runtime_error(fmt::format("{} failed on {}:{}", worker, entry.name, entry.size));
  return result;
}

std::optional<std::string> fastest_peer_variant(const Entry& entry) {
  if (entry.peer_variants.empty()) return std::nullopt;
  if (entry.peer_variants.size() == 1) return entry.peer_variants[0];
  std::vector<double> times;
  for (const std::string& variant : entry.peer_variants) times.push_back(measure(kPeerWorker, entry, variant).ms);
  return entry.peer_variants[std::ranges::min_element(times) - times.begin()];
}

// The engines take turns, so that both see the same load on the machine. False if their results differ.
bool print_row(const Entry& entry, const Ceilings& ceilings, int rounds, bool with_peer) {
  const std::optional<std::string> variant = with_peer ? fastest_peer_variant(entry) : std::nullopt;
  Measurement ours, peer;
  std::vector<double> our_times, peer_times, ratios;
  for (int round = 0; round < rounds; ++round) {
    ours = measure(OUR_WORKER, entry, "contiguous");
    our_times.push_back(ours.ms);
    if (!variant) continue;
    peer = measure(kPeerWorker, entry, *variant);
    peer_times.push_back(peer.ms);
    ratios.push_back(peer.ms / ours.ms);
  }
  const double floor_ms = 1e3 * std::max(ours.flops / ceilings.flops, ours.bytes / ceilings.bytes);
  fmt::print("{:<22} {:>9.4g} {:>4.0f}% {:>7.1f}% {:>8.0f}", fmt::format("{}:{}", entry.name, entry.size),
             median(our_times), 100 * tapewatch::detail::spread(our_times) / median(our_times),
             100 * floor_ms / median(our_times), ours.peak_bytes / 1e6);
  const bool agree = !variant || std::abs(ours.checksum - peer.checksum) <= 2e-3 * peer.checksum;
  if (variant) {
    fmt::print(" {:>12.4g} {:>8.0f} {:>6.1f}x{}", median(peer_times), peer.peak_bytes / 1e6, median(ratios),
               agree ? "" : "  RESULTS DIFFER");
  }
  fmt::print("\n");
  static_cast<void>(std::fflush(stdout));
  return agree;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> words;
  int rounds = 5;
  bool alone = false;
  CLI::App app("Times forward and backward of each workload, as the median of several rounds.", "bench");
  app.add_option("workloads", words, "NAME or NAME:SIZE; all of them by default");
  app.add_option("--rounds", rounds, "Runs of each engine")->check(CLI::Range(1, 1000))->capture_default_str();
  app.add_flag("--alone", alone, "Leave libtorch out");
  app.failure_message([](const CLI::App* /*unused*/, const CLI::Error& error) {
    return tapewatch::detail::printable(error.what()) + "\n";
  });
  CLI11_PARSE(app, argc, argv);
  std::vector<Entry> entries;
  std::ranges::transform(words, std::back_inserter(entries), parse_entry);

  const bool with_peer = !alone && kPeerWorker != nullptr;
  const Ceilings ceilings = measure_ceilings();
  tapewatch::cpu::empty_cache();
  fmt::print("{}, {} threads: ceilings of {:.0f} GFLOP/s and {:.0f} GB/s{}\n", tapewatch::cpu::instruction_set(),
             tapewatch::get_num_threads(), ceilings.flops / 1e9, ceilings.bytes / 1e9,
             with_peer || alone ? "" : "; libtorch was not found");
  fmt::print("{:<22} {:>9} {:>5} {:>8} {:>8}{}\n", "workload", "ms", "+-", "ceiling", "peak MB",
             with_peer ? "  libtorch ms  peak MB   ratio" : "");
  bool agree = true;
  for (const Entry& entry : entries.empty() ? usual_entries() : entries)
    agree = print_row(entry, ceilings, rounds, with_peer) && agree;
  return agree ? 0 : 1;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "bench: %s\n", error.what()));
  return 1;
}
