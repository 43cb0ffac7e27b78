// The devices' memory: host memory that is counted, and that torch believes to be elsewhere.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <malloc.h>
#include <sys/mman.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <sstream>
#include <unordered_map>
#include <utility>

#include "large_blocks.h"
#include "pool.h"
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

// foothillGetDeviceCapacity. The chip and the number of devices may change.
inline int (*capacity_of_each)(int devices, size_t* bytes) = nullptr;

inline int64_t capacity() {
  size_t bytes = 0;
  TORCH_CHECK(capacity_of_each(device_count, &bytes) == 0, "a FOOTHILL_ setting is not valid");
  return static_cast<int64_t>(bytes);
}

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
    InFlight::forget(data, block.size);
    lock.unlock();
    if (block.release != c10::free_cpu || !SpareBlocks::get().keep(data, block.size))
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
    const int64_t used = statistics(device.index()).bytes.current, free = capacity() - used;
    TORCH_CHECK_WITH(OutOfMemoryError, size == 0 || std::cmp_less_equal(size, free),
                     "NPU out of memory. Tried to allocate ", in_words(size), " (NPU ",
                     int{device.index()}, "; ", in_words(capacity()), " total capacity; ",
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
  return std::max<int64_t>(capacity() - Ledger::get().statistics(device).bytes.current, 0);
}

struct Allocator final : c10::DeviceAllocator {
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {
    InFlight::get().host_waits_for_all();  // Memory is only given back once it is idle.
    SpareBlocks::get().release();
    malloc_trim(0);  // What malloc keeps after a model is loaded can be half as much again.
  }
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
    return {free_bytes(checked_index(device)), capacity()};
  }

  c10::DataPtr allocate(size_t size) override {
    return current_pool && size > 0 ? Pool::allocate(current_pool, size, from_host)
                                    : from_host(size);
  }
  static c10::DataPtr from_host(size_t size) {
    Ledger::get().require_room(size, current_device());
    void* data = SpareBlocks::get().take(size);
    if (data != nullptr) return Ledger::get().enter(data, size, c10::free_cpu, current_device());
    try {
      data = c10::alloc_cpu(size);
    } catch (const c10::Error&) {
      TORCH_CHECK_WITH(OutOfMemoryError, false, "NPU out of memory. Tried to allocate ", size,
                       " bytes of the host's memory, which stands in for the chip's");
    }
    if (size >= kAlwaysFreshBytes) prefer_huge_pages(data, size);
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
    pinned_blocks->insert(data, at_least_one, data);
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
