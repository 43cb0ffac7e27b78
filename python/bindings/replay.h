#pragma once

#include <atomic>

#include "operators.h"

namespace binding {

// A chain of calls from one input to one output, planned once and run on any such pair.
class Replay {
 public:
  // `calls` holds (name, arguments) pairs, whose views have these two addresses among others.
  Replay(nanobind::list calls, uintptr_t input, uintptr_t output);

  // Needs no GIL. False, with nothing done, while another thread is in it: waiting could last
  // for ever in a forked child.
  bool run(uintptr_t input, uintptr_t output);

 private:
  struct Slot {
    size_t call, tensor;
    bool is_input;
  };

  nanobind::list owners_;
  std::vector<PlannedCall> calls_;
  std::vector<Slot> slots_;
  std::atomic_flag running_;  // The values between two calls have one place.
};

// The address of a foothill::Runnable that makes this call. The npu device takes it over.
uintptr_t new_runnable(std::string_view name, const nanobind::tuple& arguments);

}  // namespace binding
