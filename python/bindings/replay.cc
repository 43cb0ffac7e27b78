#include "replay.h"

#include <nanobind/stl/string_view.h>

#include <bit>
#include <memory>

#include "../foothill/torch_npu/_device/native/runnable.h"
#include "status.h"

namespace nb = nanobind;

namespace binding {
namespace {

class LibraryCall final : public foothill::Runnable {
 public:
  explicit LibraryCall(PlannedCall call) : call_(std::move(call)) {}

  std::span<void* const> addresses() const override { return call_.addresses; }
  foothill::Outcome run(void* const* addresses) const override {
    try {
      call_.run(addresses);
      return {};
    } catch (const Refusal& refusal) {
      thread_local std::string message;
      return {refusal.status, (message = refusal.message).c_str()};
    }
  }

 private:
  PlannedCall call_;
};

}  // namespace

Replay::Replay(nb::list calls, uintptr_t input, uintptr_t output) : owners_(std::move(calls)) {
  for (const nb::handle call : owners_) {
    calls_.push_back(plan_call(nb::cast<std::string_view>(call[0]), nb::cast<nb::tuple>(call[1])));
    const std::vector<void*>& addresses = calls_.back().addresses;
    for (size_t index = 0; index < addresses.size(); ++index) {
      if (const auto address = std::bit_cast<uintptr_t>(addresses[index]);
          address == input || address == output)
        slots_.push_back({calls_.size() - 1, index, address == input});
    }
  }
}

bool Replay::run(uintptr_t input, uintptr_t output) {
  if (running_.test_and_set()) return false;
  const std::unique_ptr<std::atomic_flag, void (*)(std::atomic_flag*)> release(
      &running_, [](std::atomic_flag* flag) { flag->clear(); });
  for (const Slot& slot : slots_)
    calls_[slot.call].addresses[slot.tensor] = std::bit_cast<void*>(slot.is_input ? input : output);
  for (const PlannedCall& call : calls_) call.run(call.addresses.data());
  return true;
}

uintptr_t new_runnable(std::string_view name, const nb::tuple& arguments) {
  const foothill::Runnable* runnable = new LibraryCall(plan_call(name, arguments));
  return std::bit_cast<uintptr_t>(runnable);
}

}  // namespace binding
