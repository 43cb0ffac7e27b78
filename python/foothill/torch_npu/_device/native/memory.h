// The devices' memory: host memory that is counted, and that torch believes to be elsewhere.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>
#include <torch/version.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <unordered_map>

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
      const std::lock_guard lock(mutex_);
      blocks_[data] = {static_cast<int64_t>(size), release, device.index()};
      count(blocks_[data], 1);
    }
    return {data, data, leave, device};
  }

  static void leave(void* data) {
    if (data == nullptr) return;
    Ledger& ledger = get();
    std::unique_lock lock(ledger.mutex_);
    const Block block = ledger.blocks_.extract(data).mapped();
    ledger.count(block, -1);
    lock.unlock();
    block.release(data);
  }

  Statistics statistics(c10::DeviceIndex device) {
    const std::lock_guard lock(mutex_);
    return statistics_.at(device);
  }

  void reset(c10::DeviceIndex device, bool peaks) {
    const std::lock_guard lock(mutex_);
    for (Usage* usage : {&statistics_.at(device).bytes, &statistics_.at(device).blocks}) {
      if (peaks) usage->peak = usage->current;
      if (!peaks) usage->allocated = usage->freed = 0;
    }
  }

  void pin(const void* data, size_t size) {
    const std::lock_guard lock(mutex_);
    pinned_[reinterpret_cast<uintptr_t>(data)] = size;
  }
  static void unpin(void* data) {
    const std::lock_guard lock(get().mutex_);
    get().pinned_.erase(reinterpret_cast<uintptr_t>(data));
    c10::free_cpu(data);
  }
  bool is_pinned(const void* data) {
    const std::lock_guard lock(mutex_);
    const auto address = reinterpret_cast<uintptr_t>(data);
    auto next = pinned_.upper_bound(address);
    if (next == pinned_.begin()) return false;
    --next;
    return address - next->first < next->second;
  }

 private:
  struct Block {
    int64_t size;
    c10::DeleterFnPtr release;
    c10::DeviceIndex device;
  };

  Ledger() {
    const auto unlock = [] { get().mutex_.unlock(); };
    pthread_atfork([] { get().mutex_.lock(); }, unlock, unlock);
  }

  void count(const Block& block, int64_t sign) {
    statistics_[block.device].bytes.change(sign * block.size);
    statistics_[block.device].blocks.change(sign);
  }

  std::mutex mutex_;
  std::unordered_map<void*, Block> blocks_;
  std::map<uintptr_t, size_t> pinned_;
  std::array<Statistics, kMostDevices> statistics_;
};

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
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex /*device*/) {
    const size_t page = sysconf(_SC_PAGESIZE);
    return {sysconf(_SC_AVPHYS_PAGES) * page, sysconf(_SC_PHYS_PAGES) * page};
  }
};
#else
using AllocatorBase = c10::Allocator;
#endif

struct Allocator final : AllocatorBase {
  c10::DataPtr allocate(size_t size) override {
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

struct PinnedAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    const size_t at_least_one = std::max<size_t>(size, 1);
    void* data = c10::alloc_cpu(at_least_one);
    Ledger::get().pin(data, at_least_one);
    return {data, data, Ledger::unpin, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
};

inline auto* const allocator = new Allocator;
inline auto* const pinned_allocator = new PinnedAllocator;

}  // namespace foothill
