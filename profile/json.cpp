// The profile file. docs/profiler.md describes its keys, which keep their meaning.
#include <nlohmann/json.hpp>

#include "tapewatch/profiler.h"

namespace tapewatch {

std::string Report::json() const {
  using Json = nlohmann::ordered_json;
  constexpr int kVersion = 1;
  Json listed = Json::array();
  for (const Row& row : rows) {
    listed.push_back({{"op", row.op},
                      {"part", row.part},
                      {"file", row.file},
                      {"line", row.line},
                      {"scope", row.scope},
                      {"order", row.order},
                      {"shapes", row.shapes},
                      {"algorithm", row.algorithm},
                      {"forward_algorithm", row.forward_algorithm},
                      {"calls", row.calls},
                      {"nodes", row.nodes},
                      {"forward_ms", row.forward_ms},
                      {"backward_ms", row.backward_ms},
                      {"host_forward_ms", row.host_forward_ms},
                      {"host_backward_ms", row.host_backward_ms},
                      {"wait_ms", row.wait_ms},
                      {"first_forward_ms", row.first_forward_ms},
                      {"first_backward_ms", row.first_backward_ms},
                      {"flops", row.flops},
                      {"bytes", row.bytes},
                      {"step_backward_ms", row.step_backward_ms}});
  }
  const Json file = {{"format", "tapewatch-profile"},
                     {"version", kVersion},
                     {"device", device},
                     {"hardware", hardware},
                     {"threads", threads},
                     {"steps", steps},
                     {"steps_seen", steps_seen},
                     {"step_kinds", step_kinds},
                     {"unfinished_backward_ms", unfinished_backward_ms},
                     {"forward_ms", forward_ms},
                     {"backward_ms", backward_ms},
                     {"host_forward_ms", host_forward_ms},
                     {"host_backward_ms", host_backward_ms},
                     {"wait_ms", wait_ms},
                     {"first_setup_ms", first_setup_ms},
                     {"first_forward_ms", first_forward_ms},
                     {"first_backward_ms", first_backward_ms},
                     {"step_backward_ms", step_backward_ms},
                     {"rows", listed},
                     {"findings", Json::array()}};
  // In ASCII, so that no name can act on a terminal that shows the file.
  return file.dump(1, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace tapewatch
