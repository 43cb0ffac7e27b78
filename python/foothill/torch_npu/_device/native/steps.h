// Where a thread's work goes: it is done, or a graph records it. A trace may watch in either case.
#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <variant>

#include "runnable.h"
#include "tiles.h"

namespace foothill {

using Work = std::shared_ptr<const Runnable>;
using Addresses = c10::SmallVector<void*, 32>;

class Zeroing final : public Runnable {
 public:
  explicit Zeroing(const at::Tensor& dense)
      : start_(dense.mutable_data_ptr()), bytes_(dense.nbytes()) {}

  std::span<void* const> addresses() const override { return {&start_, 1}; }
  Outcome run(void* const* addresses) const override {
    std::memset(addresses[0], 0, bytes_);
    return {};
  }

 private:
  void* start_;
  size_t bytes_;
};

class Copying final : public Runnable {
 public:
  Copying(const at::Tensor& to, const at::Tensor& from)
      : starts_{to.mutable_data_ptr(), from.mutable_data_ptr()}, bytes_(to.nbytes()) {}

  std::span<void* const> addresses() const override { return starts_; }
  Outcome run(void* const* addresses) const override {
    std::memmove(addresses[0], addresses[1], bytes_);
    return {};
  }

 private:
  std::array<void*, 2> starts_;
  size_t bytes_;
};

struct ExternalEvent : torch::CustomClassHolder {
  std::atomic<bool> is_set = false;
  Progress progress;
};

// Work to do, an event to wait for, or the number of a step that Python holds.
using Step = std::variant<std::function<void()>, c10::intrusive_ptr<ExternalEvent>, int64_t>;

// A stretch of a graph. The caller can replace one that it has bracketed.
class Tasks : public torch::CustomClassHolder {
 public:
  std::vector<Step> steps;
  const Tasks* next = nullptr;  // The graph, in Python, owns them all.

  void clear() {
    steps.clear();
    held_.clear();
  }

  // Keeps the bytes that a step has the addresses of, but leaves a pool free to lend them again.
  void hold(const c10::Storage& storage) {
    const void* data = storage.mutable_data();  // Ends copy-on-write, which would move it later.
    held_.emplace_back(Pool::unowned(storage), data);
  }

  // For all steps at once, so that the cache misses overlap.
  void require_memory_in_place() const {
    for (const auto& [storage, data] : held_) {
      TORCH_CHECK(storage.data() == data,
                  "a tensor that the graph uses was resized after the capture, and its memory has "
                  "moved; capture the graph again");
    }
  }

  void add(Work work, std::span<void* const> addresses) {
    steps.emplace_back(
        [work = std::move(work), addresses = std::vector(addresses.begin(), addresses.end())] {
          const Outcome outcome = work->run(addresses.data());
          TORCH_CHECK(outcome.status == 0, outcome.message);
        });
  }

 private:
  std::vector<std::pair<c10::Storage, const void*>> held_;
};

// Where this thread's work goes in place of being done.
inline thread_local c10::intrusive_ptr<Tasks> recording;

// What an operator's function does, for as long as a plan could repeat it.
struct Trace {
  std::vector<c10::Storage> allocations;  // Held, so that no address stands for two of them.
  std::vector<Work> works;
};

inline thread_local Trace* tracing = nullptr;

// Every way to reach the device's values calls this, except for submit().
inline void abandon_trace() {
  if (tracing != nullptr) *std::exchange(tracing, nullptr) = {};
}

inline at::Tensor traced(at::Tensor made) {
  if (tracing != nullptr) tracing->allocations.push_back(made.storage());
  return made;
}

// `tensors` own the memory that it uses. Only a capture needs them.
inline Outcome submit(const Work& work, at::TensorList tensors) {
  if (tracing != nullptr) tracing->works.push_back(work);
  if (!recording) {
    require_idle_stream();
    return work->run(work->addresses().data());
  }
  for (const at::Tensor& each : tensors) recording->hold(each.storage());
  recording->add(work, work->addresses());
  return {};
}

}  // namespace foothill
