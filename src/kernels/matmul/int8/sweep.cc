// The INT8 kernel for a few rows, in one pass down each strip of an NZ weight.
#include "kernels/matmul/common/strip_sweep.h"
#include "kernels/matmul/int8/int8.h"

namespace fh::FOOTHILL_ISA::int8 {
namespace {

static_assert(kSteps == 1, "it needs a dot product of four full bytes");
constexpr int kMostRows = kStripParts == 1 ? 8 : kDirectRows;

template <int kRows>
FOOTHILL_KERNEL void multiply_strip(const Sweep& job, int64_t row, int64_t strip,
                                    Prefetcher& fetching) {
  const int64_t pitch = job.prepared_pitch;
  const uint8_t *header = job.prepared + row * pitch, *x = header + kHeaderBytes;
  const uint8_t* codes = job.codes + strip * job.pitch;
  Prefetcher prefetcher = fetching;
  StripSums<kRows, 2> sums;
  for (const uint8_t* end = x + job.blocks * kBlock; x < end;
       x += kBlock, codes += kBlock * kRunBytes) {
    add_strip_block(
        sums, codes,
        [](auto quads) {
          return std::array{weight_step(quads[0], 0), weight_step(quads[1], 0)};
        },
        [&](int r) { return x + r * pitch; },
        [&](const uint8_t* /*first*/, auto lines) { prefetcher.advance<lines>(); });
  }
  fetching = prefetcher;
  unrolled<kRows * kStripParts>([&](auto i) {
    constexpr int kRow = i / kStripParts, kPart = i % kStripParts;
    auto dots = in_byte_order(sums[kPart].sums[kRow][0], sums[kPart].sums[kRow][1]);
    unrolled<2>([&](auto v) {
      store(hn::Add(dots[v], splat_word(header + kRow * pitch)),
            job.sums_at(row + kRow, strip * kRunBytes) + first_byte(kPart, v));
    });
  });
}

void sweep_strips(const Sweep& job) {
  Prefetcher weights = job.strip_prefetcher(job.width / kRunBytes);
  for (int64_t strip = 0; strip < job.width / kRunBytes; ++strip) {
    for_each_tile<kMostRows>(job.rows, [&](int64_t row, auto rows) {
      Prefetcher idle;
      multiply_strip<rows()>(job, row, strip, row == 0 ? weights : idle);
    });
  }
}

}  // namespace

extern constinit const MatmulKernel sweep{
    .takes = [](const Operands& o) { return takes(o) && o.can_sweep_strips_of_columns(); },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = kHeaderBytes,
    .block_bytes = kBlock,
    .prepare = prepare,
    .sweep = sweep_strips,
};

}  // namespace fh::FOOTHILL_ISA::int8
