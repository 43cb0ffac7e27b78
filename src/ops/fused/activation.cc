#include "ops/fused/activation.h"

#include "runtime/threads.h"

namespace fh {

std::optional<Prefetcher> Activation::pages_of(const Rows& gate, int64_t width,
                                               const Addresses& memory, int64_t begin,
                                               int64_t end) const {
  const int64_t row_bytes = bytes_of(gate.dtype(), 2 * width), bytes = (end - begin) * row_bytes;
  if (host_.fetching != Fetching::kAcrossPages || bytes < 16 * Prefetcher::kWindow) return {};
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
  row.prefetch_near = host_.prefetches_near();
  return kernels_.swiglu(row, width, out);
}

}  // namespace fh
