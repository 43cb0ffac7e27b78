#include "kernels/entries.h"
#include "kernels/simd/shuffles.h"

namespace fh::FOOTHILL_ISA {

FOOTHILL_KERNEL void join_strips(const uint8_t* from, int64_t strip_pitch, int64_t rows,
                                 uint8_t* to) {
  const hn::CappedTag<uint8_t, kRunBytes> tag;
  constexpr auto kBytesAtOnce = static_cast<int64_t>(hn::MaxLanes(decltype(tag)()));
  for (int64_t row = 0; row < rows; row += 2) {
    for (int64_t byte = 0; byte < kRunBytes; byte += kBytesAtOnce) {
      const uint8_t* even = from + byte / 8 * strip_pitch + row * 8;
      auto joined = interleave<uint64_t>(load_pieces(tag, even, 2 * strip_pitch),
                                         load_pieces(tag, even + strip_pitch, 2 * strip_pitch));
      unrolled<2>([&](auto r) { store(joined[r], to + (row + r) * kRunBytes + byte); });
    }
  }
}

}  // namespace fh::FOOTHILL_ISA
