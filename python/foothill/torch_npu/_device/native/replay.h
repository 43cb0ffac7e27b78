// What Python asks of graphs. A server does so several times for each layer of each token, and
// torch passes an address many times faster than an object.
#pragma once

#include <c10/core/InferenceMode.h>
#include <torch/custom_class.h>

#include <bit>

#include "graph.h"

namespace foothill {

struct PoolHandle : torch::CustomClassHolder {
  std::shared_ptr<Pool> pool = std::make_shared<Pool>();
};

// Null for 0.
template <typename T>
c10::intrusive_ptr<T> object_at(int64_t address) {
  return address == 0 ? nullptr : c10::intrusive_ptr<T>::reclaim_copy(std::bit_cast<T*>(address));
}

// Starts, moves on or, with 0, ends this thread's recording.
inline void record_into(int64_t tasks, int64_t pool) {
  if (recording && pool != 0) recording->next = std::bit_cast<Tasks*>(tasks);
  recording = object_at<Tasks>(tasks);
  if (recording) recording->clear();
  is_capturing = pool != 0;
  current_pool = is_capturing ? object_at<PoolHandle>(pool)->pool : nullptr;
}

inline void record_python_step(int64_t number) {
  abandon_trace();
  recording->steps.emplace_back(number);
}

// No stream means the current one. A graph's steps are all on the stream of its replay.
inline void set_event(int64_t event, bool is_set, std::optional<int64_t> stream) {
  if (recording) stream.reset();
  const auto set = [held = object_at<ExternalEvent>(event), is_set, stream] {
    held->progress = InFlight::get().progress_of(stream.value_or(current_stream()));
    held->is_set = is_set;
  };
  if (!recording) return set();
  recording->steps.emplace_back(set);
}

inline void wait_for_event(int64_t address, std::optional<int64_t> stream) {
  const auto event = object_at<ExternalEvent>(address);
  if (recording) return void(recording->steps.emplace_back(event));
  TORCH_CHECK(event->is_set,
              "an ExternalEvent that is not set is waited for outside a graph; record it first");
  InFlight::get().stream_waits(stream.value_or(current_stream()), event->progress);
}

// Replays from a step of some tasks up to the graph's end, an unset event, or a step of Python's.
// Returns which of them it was, the last by its number, and then the tasks and step to go on from.
inline std::tuple<int64_t, int64_t, int64_t> advance(int64_t first_tasks, int64_t step,
                                                     int64_t stream) {
  constexpr int64_t kDone = -1, kWaiting = -2;
  const c10::InferenceMode on_any_tensor;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  blocked_stream = -1;
  for (auto* tasks = std::bit_cast<const Tasks*>(first_tasks); tasks; tasks = tasks->next) {
    tasks->require_memory_in_place();
    for (; step < std::ssize(tasks->steps); ++step) {
      const Step& next = tasks->steps[step];
      if (const auto* work = std::get_if<0>(&next)) {
        (*work)();
      } else if (const auto* number = std::get_if<2>(&next)) {
        return {*number, std::bit_cast<int64_t>(tasks), step + 1};
      } else if (std::get<1>(next)->is_set) {
        InFlight::get().stream_waits(stream, std::get<1>(next)->progress);
      } else {
        blocked_stream = stream;
        return {kWaiting, std::bit_cast<int64_t>(tasks), step};
      }
    }
    step = 0;
  }
  return {kDone, 0, 0};
}

template <typename T>
void register_class(torch::Library& ops, const char* name) {
  ops.class_<T>(name).def(torch::init<>()).def("address", [](const c10::intrusive_ptr<T>& self) {
    return std::bit_cast<int64_t>(self.get());
  });
}

inline void register_graphs(torch::Library& ops) {
  register_class<ExternalEvent>(ops, "ExternalEvent");
  register_class<Tasks>(ops, "Tasks");
  register_class<PoolHandle>(ops, "Pool");
  ops.def("record_into", record_into).def("advance", advance);
  ops.def("record_python_step", record_python_step).def("as_recorded", as_recorded);
  ops.def("set_event", set_event).def("wait_for_event", wait_for_event);
  ops.def("current_stream", current_stream);
}

}  // namespace foothill
