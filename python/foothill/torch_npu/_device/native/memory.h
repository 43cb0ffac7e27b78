// The devices' memory: host memory that is counted, and that torch believes to be elsewhere.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>
#include <torch/version.h>

#include <cmath>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>
#include <unordered_map>
#include <utility>

#include "runtime.h"

namespace foothill {

struct Usage {
  int64_t current = 0, peak = 0, allocated = 0, freed = 0;

  void change(int64_t amount) {
    current += amount;
    peak = std::max(peak, current);
    (amount > 0 ? allocated : freed) += std::abs(amount);
  }
};

struct Statistics {
  Usage bytes, blocks;
};

// One lock for all the books. A fork waits for it, so that the child finds it free.
inline std::unique_lock<std::mutex> lock_books() {
  static auto* const mutex = new std::mutex;
  static const auto unlock = [] { mutex->unlock(); };
  [[maybe_unused]] static const int once = pthread_atfork([] { mutex->lock(); }, unlock, unlock);
  return std::unique_lock(*mutex);
}

// A value for each of some blocks, found by any address in the block.
template <typename Value>
class Blocks {
 public:
  void insert(const void* start, size_t size, const Value& value) {
    const auto lock = lock_books();
    by_start_.insert_or_assign(reinterpret_cast<uintptr_t>(start), std::pair(size, value));
  }
  void erase(const void* start) {
    const auto lock = lock_books();
    by_start_.erase(reinterpret_cast<uintptr_t>(start));
  }
  std::optional<Value> find(const void* data) const {
    const auto lock = lock_books();
    const auto address = reinterpret_cast<uintptr_t>(data);
    const auto next = by_start_.upper_bound(address);
    if (next == by_start_.begin()) return std::nullopt;
    const auto& [start, block] = *std::prev(next);
    return address - start < block.first ? std::optional(block.second) : std::nullopt;
  }

 private:
  std::map<uintptr_t, std::pair<size_t, Value>> by_start_;
};

// Of each device.
inline std::atomic<int64_t> capacity = 0;

// Sizes are kept apart from the blocks, as copy-on-write needs a pointer that is its own context.
class Ledger {
 public:
  // Never destroyed, since tensors may outlive every static.
  static Ledger& get() {
    static auto* ledger = new Ledger;
    return *ledger;
  }

  // Takes over a block that `release` frees.
  c10::DataPtr enter(void* data, size_t size, c10::DeleterFnPtr release, c10::Device device) {
    if (data != nullptr) {
      const auto lock = lock_books();
      blocks_[data] = {static_cast<int64_t>(size), release, device.index()};
      count(blocks_[data], 1);
    }
    return {data, data, leave, device};
  }

  static void leave(void* data) {
    if (data == nullptr) return;
    Ledger& ledger = get();
    auto lock = lock_books();
    const Block block = ledger.blocks_.extract(data).mapped();
    ledger.count(block, -1);
    lock.unlock();
    block.release(data);
  }

  Statistics statistics(c10::DeviceIndex device) {
    const auto lock = lock_books();
    return statistics_.at(device);
  }

  void reset(c10::DeviceIndex device, bool peaks) {
    const auto lock = lock_books();
    for (Usage* usage : {&statistics_.at(device).bytes, &statistics_.at(device).blocks}) {
      if (peaks) usage->peak = usage->current;
      if (!peaks) usage->allocated = usage->freed = 0;
    }
  }

  void require_room(size_t size, c10::Device device) {
    const int64_t used = statistics(device.index()).bytes.current, free = capacity - used;
    TORCH_CHECK_WITH(OutOfMemoryError, size == 0 || std::cmp_less_equal(size, free),
                     "NPU out of memory. Tried to allocate ", in_words(size), " (NPU ",
                     int{device.index()}, "; ", in_words(capacity), " total capacity; ",
                     in_words(used), " already allocated; ", in_words(used), " current active; ",
                     in_words(std::max<int64_t>(free, 0)), " free; ", in_words(used),
                     " reserved in total by PyTorch). FOOTHILL_DEVICE_MEMORY sets the capacity");
  }

 private:
  struct Block {
    int64_t size;
    c10::DeleterFnPtr release;
    c10::DeviceIndex device;
  };

  static std::string in_words(size_t bytes) {
    const bool is_large = bytes >= 1 << 30;
    std::ostringstream text;
    text.precision(2);
    text << std::fixed << std::ldexp(bytes, is_large ? -30 : -20) << (is_large ? " GiB" : " MiB");
    return text.str();
  }

  void count(const Block& block, int64_t sign) {
    statistics_[block.device].bytes.change(sign * block.size);
    statistics_[block.device].blocks.change(sign);
  }

  std::unordered_map<void*, Block> blocks_;
  std::array<Statistics, kMostDevices> statistics_;
};

inline int64_t free_bytes(c10::DeviceIndex device) {
  return std::max<int64_t>(capacity - Ledger::get().statistics(device).bytes.current, 0);
}

#define FOOTHILL_HAS_DEVICE_ALLOCATOR (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR > 8)

#if FOOTHILL_HAS_DEVICE_ALLOCATOR
// What torch.accelerator asks of an allocator.
struct AllocatorBase : c10::DeviceAllocator {
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  void resetAccumulatedStats(c10::DeviceIndex device) override {
    Ledger::get().reset(device, false);
  }
  void resetPeakStats(c10::DeviceIndex device) override { Ledger::get().reset(device, true); }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    const auto [bytes, blocks] = Ledger::get().statistics(device);
    c10::CachingDeviceAllocator::DeviceStats all;
    for (auto* each : {&all.allocated_bytes, &all.reserved_bytes, &all.active_bytes})
      each->front() = {bytes.current, bytes.peak, bytes.allocated, bytes.freed};
    all.requested_bytes = all.allocated_bytes;
    for (auto* each : {&all.allocation, &all.segment, &all.active})
      each->front() = {blocks.current, blocks.peak, blocks.allocated, blocks.freed};
    return all;
  }
  // NOLINTNEXTLINE(modernize-use-override): older versions lack it.
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) {
    return {free_bytes(checked_index(device)), capacity};
  }
};
#else
using AllocatorBase = c10::Allocator;
#endif

struct Allocator final : AllocatorBase {
  c10::DataPtr allocate(size_t size) override {
    Ledger::get().require_room(size, current_device());
    void* data = nullptr;
    try {
      data = c10::alloc_cpu(size);
    } catch (const c10::Error&) {
      TORCH_CHECK_WITH(OutOfMemoryError, false, "NPU out of memory. Tried to allocate ", size,
                       " bytes of the host's memory, which stands in for the chip's");
    }
    return Ledger::get().enter(data, size, c10::free_cpu, current_device());
  }
  c10::DeleterFnPtr raw_deleter() const override { return Ledger::leave; }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
};

inline auto* const pinned_blocks = new Blocks<bool>;

struct PinnedAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    const size_t at_least_one = std::max<size_t>(size, 1);
    void* data = c10::alloc_cpu(at_least_one);
    pinned_blocks->insert(data, at_least_one, true);
    const auto release = [](void* start) {
      pinned_blocks->erase(start);
      c10::free_cpu(start);
    };
    return {data, data, release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
};

inline auto* const allocator = new Allocator;
inline auto* const pinned_allocator = new PinnedAllocator;

}  // namespace foothill
