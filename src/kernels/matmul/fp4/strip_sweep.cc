// The MXFP4 kernel for a few rows, in one pass over an NZ weight stored [N, K]. A level-0 group is
// eight strips, which are read side by side, four columns at a time.
#include "kernels/matmul/fp4/steps.h"

namespace fh::FOOTHILL_ISA::fp4 {
namespace {

constexpr int kMostRows = 4, kColumns = 4, kGroupSteps = kGroupBlocks / kStepBlocks;
constexpr int64_t kStepStrips = kStepBytes / kRunBytes, kLeadColumns = kStreamLead / kRunBytes;
// Each group rereads the lines of these columns' exponents, so they must stay in the cache.
constexpr int64_t kPartColumns = 512;

// Some columns, from a block on.
struct Part {
  int64_t block, begin, end;

  const uint8_t* codes(const Sweep& job) const {
    return job.codes + block * kBlock / 2 / kRunBytes * job.pitch + begin * kRunBytes;
  }
  const uint8_t* exponents(const Sweep& job) const {
    return job.scales + begin * job.scale_pitch + block;
  }
};

template <int kRows, int kSteps>
FOOTHILL_KERNEL void multiply_part(const Sweep job, int64_t row, const Part part, const Part next) {
  const int64_t pitch = job.pitch, x_pitch = job.prepared_pitch, group = part.block / kGroupBlocks;
  const uint8_t* headers = job.prepared + row * x_pitch + group * kGroupBytes;
  const uint8_t* x = headers + sizeof(StepsHeader) +
                     part.block % kGroupBlocks / kStepBlocks * sizeof(PreparedStep);
  const uint8_t *codes = part.codes(job), *exponents = part.exponents(job);
  int64_t lead = kStreamLead, scale_lead = kLeadColumns * job.scale_pitch;
  for (int64_t column = part.begin; column < part.end; column += kColumns) {
    if (HWY_UNLIKELY(column + kLeadColumns == part.end)) {
      lead = next.codes(job) - codes;
      scale_lead = next.exponents(job) - exponents;
    }
    Tile<Floats, kRows, kColumns> parts;
    unrolled<kColumns>([&](auto c) {
      __builtin_prefetch(exponents + scale_lead);
      unrolled<kSteps>([&](auto step) {
        const uint8_t* from = opaque(codes + step * kStepStrips * pitch);
        // Two columns share a line, and so each asks for every other strip.
        const uint8_t* ahead = opaque(from + lead);
        unrolled<kStepStrips / 2>(
            [&](auto i) { __builtin_prefetch(ahead + (2 * i + c % 2) * pitch); });
        add_step<kRows>(from, pitch, exponents + step * kStepBlocks,
                        x + step * sizeof(PreparedStep), x_pitch,
                        [&](int r) -> Floats& { return parts.sums[r][c]; });
      });
      // The columns would else share their loads of x, through the stack.
      x = opaque(x);
      codes += kRunBytes;
      exponents = opaque(exponents + job.scale_pitch);
    });

    const hn::Full128<float> four;
    float* to = job.sums_at(row, column);
    unrolled<kRows>([&](auto r) {
      const auto& header = *reinterpret_cast<const StepsHeader*>(headers + r * x_pitch);
      auto sums = hn::Mul(sum_each(parts.sums[r]), hn::Set(four, header.headroom));
      if (job.outer_scales != nullptr) {
        const uint8_t* outer = job.outer_scales + group * job.outer_pitch + column * sizeof(float);
        if (r == 0) __builtin_prefetch(outer + job.outer_pitch);
        sums = hn::Mul(hn::Mul(sums, hn::Set(four, header.outer_scale)), load(four, outer));
      }
      store(hn::Add(load(four, to + r * kCellWidth), sums), to + r * kCellWidth);
    });
  }
}

// A short last group is taken a step at a time.
void sweep_strips(const Sweep& job) {
  const auto part_at = [&](int64_t block, int64_t begin) {
    return Part{block, begin, std::min(begin + kPartColumns, job.width)};
  };
  for (Part part = part_at(0, 0); part.begin < job.width;) {
    const bool is_whole = part.block + kGroupBlocks <= job.blocks;
    const int64_t end = part.block + (is_whole ? kGroupBlocks : kStepBlocks);
    const Part next = end < job.blocks ? part_at(end, part.begin) : part_at(0, part.end);
    for_each_tile<kMostRows>(job.rows, [&](int64_t row, auto rows) {
      (is_whole ? multiply_part<rows(), kGroupSteps> : multiply_part<rows(), 1>)(job, row, part,
                                                                                 next);
    });
    part = next;
  }
}

}  // namespace

extern constinit const MatmulKernel strip_sweep{
    .takes = [](const Operands& o) { return can_take_steps(o) && o.sweep.nz; },
    .max_blocks = kMostSweepBlocks,
    .header_bytes = sizeof(StepsHeader),
    .block_bytes = kGroupBytes / kGroupBlocks,
    .prepare = prepare_groups_of_steps,
    .sweep = sweep_strips,
};

}  // namespace fh::FOOTHILL_ISA::fp4
