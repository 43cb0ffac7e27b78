#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <string>

#include "base/integer.h"
#include "runtime/settings.h"

#include "tensor/matrix.h"

namespace fh {

// Divides the caller's workspace: each thread gets the same set of cache-aligned buffers.
class ScratchLayout {
 public:
  // Returns the buffer's offset within a thread's share.
  int64_t reserve(int64_t bytes) {
    const int64_t offset = per_thread_;
    per_thread_ += round_up(bytes, kCacheLine);
    return offset;
  }
  // One buffer for all threads, before their shares.
  void reserve_common(int64_t bytes) { common_ = round_up(bytes, kCacheLine); }

  uint64_t total(int threads) const {
    return per_thread_ + common_ == 0 ? 0 : common_ + per_thread_ * threads + kCacheLine;
  }
  static uint8_t* common(uint8_t* workspace) {
    return workspace + (-std::bit_cast<uintptr_t>(workspace) & (kCacheLine - 1));
  }
  uint8_t* share(uint8_t* workspace, int thread) const {
    return common(workspace) + common_ + thread * per_thread_;
  }

 private:
  int64_t per_thread_ = 0, common_ = 0;
};

// The outcome of an operator's first phase: checked, sized and immutable.
class Plan {
 public:
  Plan() = default;
  virtual ~Plan() = default;
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  // May refuse what only the data shows, but then before it writes to any output.
  virtual void run(const Addresses& memory, uint8_t* workspace) const = 0;
  virtual const char* method() const = 0;
  virtual void require_implemented() const {}

  // For checked mode: the matrices that the plan reads as tiles, whose padding counts as theirs,
  // and a remark on input values that are legal but doubtful.
  virtual std::vector<const Matrix*> matrices() const { return {}; }
  virtual std::string doubts(const Addresses& /*memory*/) const { return {}; }

  uint64_t workspace_bytes() const { return scratch_.total(threads_); }
  int threads() const { return threads_; }
  std::string kernel_name() const { return std::string(tier_.name) + "/" + method(); }

 protected:
  const Tier& tier_ = active_tier();
  const Host& host_ = active_host();
  const Kernels& kernels_ = tier_.kernels;
  int threads_ = 1;
  ScratchLayout scratch_;
};

using PlanPointer = std::shared_ptr<const Plan>;

}  // namespace fh
