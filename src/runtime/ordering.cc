#include "runtime/ordering.h"

#include "base/error.h"
#include "runtime/lock.h"
#include "runtime/settings.h"

namespace fh {
namespace {

template <typename Update>
void update(const Update& change) {
  if (!is_checking()) return;
  const auto lock = lock_runtime();
  change(immortal<Order<aclrtStream>>());
}

}  // namespace

void require_ready(const char* name, const Footprint& memory, std::optional<aclrtStream> stream) {
  update([&](auto& order) {
    const auto* result = order.unready(memory, stream);
    if (result == nullptr) return;
    refuse(
        "{} holds {} of {}, which may not have run yet; call aclrtSynchronizeStream on its "
        "stream first{}",
        name, result->name, result->call, stream ? ", or make this stream wait for an event" : "");
  });
}

void note_result(const char* call, const char* name, const Footprint& memory, aclrtStream stream) {
  update([&](auto& order) { order.note(call, name, memory, stream); });
}

void forget_results(const Footprint& memory) {
  update([&](auto& order) { order.forget(memory); });
}

void note_synchronized(aclrtStream stream) {
  update([&](auto& order) { order.wait(order.progress_of(stream), std::nullopt); });
}

void note_all_synchronized() {
  update([](auto& order) { order.finish_all(); });
}

void note_destroyed(aclrtStream stream) {
  update([&](auto& order) { order.drop(stream); });
}

Progress progress_of(aclrtStream stream) {
  Progress known;
  update([&](auto& order) { known = order.progress_of(stream); });
  return known;
}

void note_waited(const Progress& event, std::optional<aclrtStream> stream) {
  update([&](auto& order) { order.wait(event, stream); });
}

}  // namespace fh
