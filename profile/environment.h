#pragma once

namespace tapewatch::detail {

// If TAPEWATCH_PROFILE asks for it, profiles the calling thread until it ends, and then prints or saves the report.
void profile_thread_if_asked();

}  // namespace tapewatch::detail
