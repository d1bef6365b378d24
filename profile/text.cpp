// The report as a table that fits 100 columns.
#include "core/text.h"

#include <fmt/format.h>

#include <cmath>
#include <ostream>

#include "profile/statistics.h"
#include "tapewatch/profiler.h"

namespace tapewatch {
namespace {

using detail::printable;

constexpr size_t kLineWidth = 100;
constexpr size_t kWidestPlace = 28;

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) != 0x80; }
size_t width_of(const std::string& text) { return static_cast<size_t>(std::ranges::count_if(text, starts_character)); }

std::string first_characters(const std::string& text, size_t count) {
  size_t end = 0;
  for (; end < text.size(); ++end) {
    if (starts_character(text[end]) && count-- == 0) break;
  }
  return text.substr(0, end);
}

std::string cut_at_end(const std::string& text, size_t width) {
  return width_of(text) <= width ? text : first_characters(text, width - 2) + "..";
}

std::string cut_at_start(const std::string& text, size_t width) {
  const size_t length = width_of(text);
  return length <= width ? text : ".." + text.substr(first_characters(text, length - width + 2).size());
}

// Three digits or more.
std::string figure(double value) {
  const int decimals = value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : value >= 0.01 ? 3 : 4;
  return fmt::format("{:.{}f}", value, decimals);
}

std::string figure_or_dash(double value) { return value > 0 ? figure(value) : "-"; }

std::string variation(const std::vector<double>& samples) {
  const double centre = detail::median(samples);
  return samples.size() < 2 || centre <= 0
             ? ""
             : fmt::format("{:.0f}%", std::min(100 * detail::spread(samples) / centre, 999.0));
}

// The line number always stays; the scope gives way first, from its outer end.
std::string place_of(const Report::Row& row) {
  const std::string line = fmt::format("{}:{}", printable(row.file.substr(row.file.find_last_of("/\\") + 1)), row.line);
  if (row.scope.empty()) return cut_at_start(line, kWidestPlace);
  constexpr size_t kLeastScope = 8;
  const std::string scope = printable(row.scope);
  const std::string start = cut_at_start(line, kWidestPlace - 1 - std::min(width_of(scope), kLeastScope));
  return start + " " + cut_at_start(scope, kWidestPlace - 1 - width_of(start));
}

// With as many of the shapes as there is room for, counted from the last, which is the weight's if there is one.
std::string description_of(const Report::Row& row, size_t width) {
  if (row.op == "grad_sum") return "gradient sums";
  if (row.op == "idle") return "device idle";
  if (row.op == "setup") return "set-up";
  std::string name = printable(row.op);
  if (!row.part.empty()) name += " " + printable(row.part);
  if (row.order > 1) name += fmt::format(" (order {})", row.order);
  const std::string algorithm = row.algorithm.empty() ? "" : " " + printable(row.algorithm);
  std::string shapes = printable(row.shapes);
  for (size_t comma = 0; (comma = shapes.find(", ", comma)) != std::string::npos;) shapes.erase(++comma, 1);
  for (size_t start = shapes.find('['); start != std::string::npos; start = shapes.find('[', start + 1)) {
    std::string text = fmt::format("{} {}{}", name, shapes.substr(start), algorithm);
    if (width_of(text) <= width) return text;
  }
  return cut_at_end(width_of(name + algorithm) <= width ? name + algorithm : name, width);
}

bool is_on_device(const Report& report) { return report.device != "cpu"; }

// The device was waiting for launches during much of such a row's time.
bool is_launch_bound(const Report::Row& row) {
  return row.backward_ms > 0 && row.host_backward_ms >= 0.8 * row.backward_ms;
}

std::string heading(const Report& report) {
  std::string text = fmt::format("tapewatch | {}", printable(report.device));
  text += is_on_device(report) ? ", " + printable(report.hardware)
                               : fmt::format(", {} thread{}", report.threads, report.threads == 1 ? "" : "s");
  if (report.steps_seen == 1) {
    text += " | one step, with any warm-up in it\n";
  } else if (report.steps == 1) {
    text += " | step 2\n";
  } else {
    text += fmt::format(" | median of steps {}-{}\n", report.steps_seen - report.steps + 1, report.steps_seen);
  }
  text += fmt::format("forward {} ms, backward {} ms", figure(report.forward_ms), figure(report.backward_ms));
  if (const std::string spread = variation(report.step_backward_ms); !spread.empty()) text += " +-" + spread;
  if (report.steps_seen > 1) {
    text += fmt::format(" | step 1, left out: forward {} ms, backward {} ms", figure(report.first_forward_ms),
                        figure(report.first_backward_ms));
  }
  if (is_on_device(report)) {
    text += fmt::format("\non the host: forward {} ms, backward {} ms", figure(report.host_forward_ms),
                        figure(report.host_backward_ms));
    if (report.first_setup_ms > 0) text += fmt::format(" | set-up in step 1: {} ms", figure(report.first_setup_ms));
  }
  return text + "\n";
}

std::string remarks(const Report& report, size_t shown, double row_total) {
  std::string text;
  if (is_on_device(report) && std::any_of(report.rows.data(), report.rows.data() + shown, is_launch_bound))
    text += "* The host took about as long as the device, or longer: launches set this row's pace.\n";
  if (report.wait_ms > 0 && !report.rows.empty()) {
    const Report::Row& worst = *std::ranges::max_element(report.rows, {}, &Report::Row::wait_ms);
    text += fmt::format("In backward the host waited {} ms, most at {}. No row is billed for it.\n",
                        figure(report.wait_ms), place_of(worst));
  }
  if (report.step_kinds > 1) {
    text += fmt::format("The steps are of {} kinds, which are averaged. Profiler::step() can join several into one.\n",
                        report.step_kinds);
  }
  if (std::abs(row_total - report.backward_ms) > 0.1 * report.backward_ms) {
    text += fmt::format("The rows' medians add up to {} ms, because the times vary much from step to step.\n",
                        figure(row_total));
  }
  if (report.unfinished_backward_ms > 0) {
    text += fmt::format("Left out: {} ms of backward passes after the last step ended.\n",
                        figure(report.unfinished_backward_ms));
  }
  return text;
}

}  // namespace

std::string Report::text(size_t max_rows) const {
  if (steps == 0) return "tapewatch | nothing has been recorded\n";
  const size_t shown = rows.size() - 1 <= max_rows ? rows.size() : std::min(max_rows, rows.size());
  double total = 0, rest = 0;
  size_t place_width = 5;
  for (size_t i = 0; i < rows.size(); ++i) {
    total += rows[i].backward_ms;
    if (i >= shown) rest += rows[i].backward_ms;
    if (i < shown) place_width = std::max(place_width, width_of(place_of(rows[i])));
  }
  const auto share = [&](double ms) { return ms > 0 ? fmt::format("{:.1f}%", 100 * ms / total) : "-"; };
  const auto start_line = [&](const std::string& place, const std::string& host, const auto&... numbers) {
    return fmt::format("{:>6} {:>7} {:>4} {:>7} {:>6} {:>7}{}  {}{}  ", numbers...,
                       is_on_device(*this) ? fmt::format(" {:>8}", host) : "", place,
                       std::string(place_width - width_of(place), ' '));
  };

  std::string table = heading(*this) +
                      start_line("where", "host ms ", "share", "bwd ms", "+-", "fwd ms", "calls", "GFLOP/s") +
                      "op and gradient\n";
  for (size_t i = 0; i < shown; ++i) {
    const Row& row = rows[i];
    const double rate = row.backward_ms > 0 ? row.flops / row.backward_ms / 1e6 : 0;
    const std::string start =
        start_line(place_of(row), figure_or_dash(row.host_backward_ms) + (is_launch_bound(row) ? "*" : " "),
                   share(row.backward_ms), figure_or_dash(row.backward_ms), variation(row.step_backward_ms),
                   figure_or_dash(row.forward_ms), row.calls, figure_or_dash(rate));
    table +=
        start + description_of(row, std::max<size_t>(kLineWidth - std::min(width_of(start), kLineWidth), 8)) + "\n";
  }
  if (shown < rows.size()) {
    table += start_line("", "", share(rest), figure_or_dash(rest), "", "", "", "") +
             fmt::format("{} other rows\n", rows.size() - shown);
  }
  return table + remarks(*this, shown, total);
}

std::ostream& operator<<(std::ostream& out, const Report& report) { return out << report.text(); }

}  // namespace tapewatch
