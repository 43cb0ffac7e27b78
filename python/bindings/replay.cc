#include "replay.h"

#include <nanobind/stl/string_view.h>

#include <bit>
#include <memory>

#include "status.h"

namespace nb = nanobind;

namespace binding {

Replay::Replay(nb::list calls, uintptr_t input, uintptr_t output) : owners_(std::move(calls)) {
  for (const nb::handle call : owners_) {
    calls_.push_back(plan_call(nb::cast<std::string_view>(call[0]), nb::cast<nb::tuple>(call[1])));
    const auto& tensors = calls_.back().tensors.slots;
    for (size_t index = 0; index < tensors.size(); ++index) {
      void* data = nullptr;
      if (tensors[index] != nullptr) check(aclGetRawTensorAddr(tensors[index], &data));
      if (const auto address = std::bit_cast<uintptr_t>(data);
          address == input || address == output)
        slots_.push_back({calls_.size() - 1, index, address == input});
    }
  }
}

bool Replay::run(uintptr_t input, uintptr_t output) {
  if (running_.test_and_set()) return false;
  const std::unique_ptr<std::atomic_flag, void (*)(std::atomic_flag*)> release(
      &running_, [](std::atomic_flag* flag) { flag->clear(); });
  for (const Slot& slot : slots_) {
    const PlannedCall& call = calls_[slot.call];
    check(aclSetTensorAddr(call.executor.get(), slot.tensor, call.tensors.slots[slot.tensor],
                           std::bit_cast<void*>(slot.is_input ? input : output)));
  }
  for (const PlannedCall& call : calls_) call.run();
  return true;
}

nb::tuple Step::addresses() {
  const auto run = +[](void* context) -> const char* {
    auto& step = *static_cast<Step*>(context);
    try {
      step.call_.run();
      return nullptr;
    } catch (const Refusal& refusal) {
      return (step.error_ = refusal.message).c_str();
    }
  };
  return nb::make_tuple(std::bit_cast<uintptr_t>(run), std::bit_cast<uintptr_t>(this));
}

}  // namespace binding
