#pragma once

#include <atomic>
#include <string>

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

// A call that a graph of the npu device runs, on the addresses that it was planned with.
class Step {
 public:
  Step(std::string_view name, const nanobind::tuple& arguments)
      : call_(plan_call(name, arguments)) {}

  // Of a C function that runs it without the GIL, and of its argument. The function gives null, or
  // what went wrong.
  nanobind::tuple addresses();

 private:
  PlannedCall call_;
  std::string error_;
};

}  // namespace binding
