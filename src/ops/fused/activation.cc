#include "ops/fused/activation.h"

#include <numeric>
#include <vector>

#include "runtime/threads.h"

namespace fh {
namespace {

constexpr int64_t kHalfCodes = 1 << 16;

// From the kernel that it stands in for, so that no bit depends on which one runs. Only one vector
// width looks up, so one table serves the process.
const float* swishes_of_bfloat16(const Tier& tier) {
  static const auto* const swishes = [&] {
    const DefaultFloatModes modes;
    std::vector<uint16_t> codes(kHalfCodes);
    std::iota(codes.begin(), codes.end(), 0);
    const std::vector<uint16_t> ones(kHalfCodes, 0x3F80);
    const GluRow row{.type = ACL_BF16,
                     .gate = {reinterpret_cast<const uint8_t*>(codes.data())},
                     .linear = {reinterpret_cast<const uint8_t*>(ones.data())}};
    auto* table = new std::vector<float>(kHalfCodes);
    Activation(tier, row, 0).to_floats(row, kHalfCodes, table->data());
    return table;
  }();
  return swishes->data();
}

}  // namespace

Activation::Activation(const Tier& tier, const GluRow& formula, int64_t count) : tier_(tier) {
  // A small call would wait longer for the table's lines than for the arithmetic.
  if (tier.kernels.look_up_swiglu != nullptr && formula.type == ACL_BF16 && !formula.clamped &&
      count >= kHalfCodes)
    swishes_ = swishes_of_bfloat16(tier);
}

std::optional<Prefetcher> Activation::pages_of(const Rows& gate, int64_t width,
                                               const Addresses& memory, int64_t begin,
                                               int64_t end) {
  const int64_t row_bytes = bytes_of(gate.dtype(), 2 * width), bytes = (end - begin) * row_bytes;
  if (!cpu_needs_many_streams() || bytes < 16 * Prefetcher::kWindow) return {};
  const uint8_t* first = gate.row(memory, begin).address();
  if (gate.row(memory, end - 1).address() - first != bytes - row_bytes) return {};
  Prefetcher pages = Prefetcher::ahead_across_pages(first, bytes);
  pages.advance(row_bytes / kCacheLine);
  return pages;
}

// Not inlined, so that no arithmetic of the caller's moves under the flush. FLOAT16's subnormals
// are normal floats, which qemu would lose as it widens them.
[[gnu::noinline]] float Activation::to_floats(GluRow row, int64_t width, float* out) const {
  const FlushSubnormals flush(row.type != ACL_FLOAT16);
  if (swishes_ != nullptr)
    return tier_.kernels.look_up_swiglu(row, swishes_, width, ACL_FLOAT,
                                        {reinterpret_cast<uint8_t*>(out)});
  row.prefetch_near = tier_.prefetches_near();
  return tier_.kernels.swiglu(row, width, out);
}

void Activation::to_type_of_x(const GluRow& row, int64_t width, float* spare, Target out) const {
  if (swishes_ != nullptr) {
    const FlushSubnormals flush(true);
    tier_.kernels.look_up_swiglu(row, swishes_, width, ACL_BF16, out);
    return;
  }
  to_floats(row, width, spare);
  tier_.kernels.narrowing_affine({ACL_FLOAT, spare}, width, row.type, out);
}

}  // namespace fh
