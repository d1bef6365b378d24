// Builds error messages from the frames. See Note [Frames].
#include "core/frame.h"

#include "core/file_names.h"
#include "tapewatch/error.h"

namespace tapewatch::detail {
namespace {

bool has_users_line(const Frame& frame) {
  if (frame.kind() != Frame::Kind::Call) return frame.kind() == Frame::Kind::Backward;
  return frame.parent() == nullptr || frame.parent()->kind() == Frame::Kind::UserCode;
}

std::string op_text(const Frame& frame) {
  return (frame.kind() == Frame::Kind::Backward ? "backward of " : "") + printable(frame.op());
}

std::string site_text(const Frame& frame) {
  return (frame.kind() == Frame::Kind::Backward ? "forward call at " : "at ") + to_text(frame.site());
}

}  // namespace

constinit thread_local ThreadState thread_state;

const Frame* users_frame() {
  const Frame* frame = thread_state.frame;
  while (frame != nullptr && !has_users_line(*frame)) frame = frame->parent();
  return frame;
}

void fail_on_position(size_t position, size_t size, CallSite site) {
  const Frame frame("at", site);
  fail("index {} is out of range for {} values", static_cast<int64_t>(position), size);
}

void throw_error(const std::string& cause) {
  const Frame* innermost = users_frame();
  if (innermost == nullptr) throw Error(cause, CallSite::here("", 0));
  std::string callers;
  for (const Frame* frame = innermost->parent(); frame != nullptr; frame = frame->parent()) {
    if (has_users_line(*frame)) callers += fmt::format("; in {}, {}", op_text(*frame), site_text(*frame));
  }
  const CallSite site = CallSite::here(lasting_name(innermost->site().file()), innermost->site().line());
  throw Error(fmt::format("{}: {} ({}{})", op_text(*innermost), cause, site_text(*innermost), callers), site);
}

}  // namespace tapewatch::detail
