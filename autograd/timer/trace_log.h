// The raw intervals of one step, for a timeline.
#pragma once

#include <cstdint>
#include <deque>

#include "autograd/timer/counters.h"

namespace tapewatch::detail {

struct TraceEvent {
  enum class Kind : uint8_t { Forward, Backward, Pass, Wait };
  Kind kind;
  bool on_device;
  uint32_t counters;
  uint64_t begin, end;        // the timer's ticks; on a device, the steady clock's nanoseconds
  uint64_t node = 0;          // the sequence number of the node that ran
  uint64_t first_record = 0;  // the nodes recorded in the interval are [first_record, end_record)
  uint64_t end_record = 0;
};

inline TraceEvent::Kind trace_kind_of(const Counters& counters) {
  return counters.key.role == Counters::Role::Forward ? TraceEvent::Kind::Forward : TraceEvent::Kind::Backward;
}

// A bounded log. Of a long step it keeps the end of forward and the start of backward, which have the same nodes.
class TraceLog {
 public:
  static constexpr size_t kMostOfEachSide = 10'000;

  void add(const TraceEvent& event) noexcept {
    Track& track = tracks_[event.on_device ? 1 : 0];
    // A pass is added when it ends, so one extra event is allowed for the pass during which the log filled up.
    const bool holds_last =
        event.kind == TraceEvent::Kind::Pass && !track.others.empty() && event.begin <= track.others.back().begin;
    if (track.others.size() >= kMostOfEachSide && !(holds_last && track.others.size() == kMostOfEachSide)) {
      is_cut_ = true;
    } else if (event.kind != TraceEvent::Kind::Forward) {
      append(track.others, event);
    } else {
      append(track.forward, event);
      if (track.forward.size() <= kMostOfEachSide) return;
      track.forward.pop_front();
      is_cut_ = true;
    }
  }
  void add(const TraceLog& later) {
    later.for_each([&](const TraceEvent& event) { add(event); });
    is_cut_ = is_cut_ || later.is_cut_;
  }
  // Used in place of a move, because moving a deque allocates.
  void swap(TraceLog& other) noexcept {
    for (size_t i = 0; i < std::size(tracks_); ++i) {
      tracks_[i].forward.swap(other.tracks_[i].forward);
      tracks_[i].others.swap(other.tracks_[i].others);
    }
    std::swap(is_cut_, other.is_cut_);
  }
  void clear() {
    for (Track& track : tracks_) {
      track.forward.clear();
      track.others.clear();
    }
    is_cut_ = false;
  }

  bool is_cut() const { return is_cut_; }
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const Track& track : tracks_) {
      for (const TraceEvent& event : track.forward) visit(event);
      for (const TraceEvent& event : track.others) visit(event);
    }
  }

 private:
  void append(std::deque<TraceEvent>& events, const TraceEvent& event) noexcept {
    if (!if_memory_allows([&] { events.push_back(event); })) is_cut_ = true;
  }

  struct Track {
    std::deque<TraceEvent> forward, others;
  };
  Track tracks_[2];
  bool is_cut_ = false;
};

}  // namespace tapewatch::detail
