#include "capi/lifetimes.h"

#include <deque>
#include <memory>
#include <unordered_set>

#include "runtime/lock.h"

namespace fh {
namespace {

constexpr size_t kMostKept = 1 << 14;

struct Descriptors {
  std::unordered_set<const void*> live, destroyed;
  std::deque<std::unique_ptr<const void, void (*)(const void*)>> kept;
};

}  // namespace

void note_created(const void* descriptor) {
  const auto lock = lock_runtime();
  immortal<Descriptors>().live.insert(descriptor);
}

void require_not_destroyed(const void* descriptor, const char* name) {
  const auto lock = lock_runtime();
  require(!immortal<Descriptors>().destroyed.contains(descriptor),
          "{} is a descriptor that was destroyed; it must be live", name);
}

void retire(const void* descriptor, void (*release)(const void*)) {
  const auto lock = lock_runtime();
  auto& all = immortal<Descriptors>();
  all.live.erase(descriptor);
  all.destroyed.insert(descriptor);
  all.kept.emplace_back(descriptor, release);
  if (all.kept.size() <= kMostKept) return;
  all.destroyed.erase(all.kept.front().get());
  all.kept.pop_front();
}

size_t live_descriptors() {
  const auto lock = lock_runtime();
  return immortal<Descriptors>().live.size();
}

}  // namespace fh
