#include "ops/matmul/schedule.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/threads.h"

namespace fh {
namespace {

constexpr int64_t kMostPreparedBytes = 4 << 20;
// Up to here, the time goes into reading the weight rather than multiplying it.
constexpr int64_t kStreamingRows = 32;

// Shapes a slab so that it is a few long runs of memory in the weight's layout.
void shape_slabs(const MatmulProblem& problem, Schedule& schedule) {
  const Matrix& weight = problem.weight;
  const int64_t per_byte = 8 / weight.bits();
  schedule.slab_depth = schedule.cell_depth = schedule.product->max_blocks * kBlock;
  // Rows that are prepared as floats outgrow the cache, in narrow spans, at half that number.
  if (problem.m() > kStreamingRows / (problem.x.bits() == 16 ? 2 : 1)) {
    schedule.span = 1024;  // Wide enough to repay preparing the rows again for each span.
  } else if (weight.nz && schedule.product->reads_exponents &&
             problem.scales.has_adjacent_groups() && weight.strip_width == 2 * kRunBytes) {
    // A cell's eight strips are then long streams. They share cache sets, so a slab that was
    // fetched early would only evict the current one.
    schedule.span = 2048;
    schedule.fetches_slabs = false;
  } else if (weight.nz) {
    schedule.span = weight.transposed ? 256 : kCellWidth;
    schedule.slab_depth = 512;
  } else if (weight.transposed) {
    schedule.span = kCellWidth;
    schedule.slab_depth = 2048 * per_byte;
  } else {
    schedule.span = 1024 * per_byte;
    schedule.slab_depth = schedule.cell_depth = 128;
  }
}

}  // namespace

Schedule schedule_for(const MatmulProblem& problem, const Tier& tier) {
  Schedule schedule{};
  schedule.product =
      tier.product_for({problem.x.type, problem.weight.type, problem.weight.transposed,
                        static_cast<bool>(problem.offsets)},
                       problem.m());
  if (schedule.product == nullptr)
    fail(ACLNN_ERR_INNER, "multiplying {} by {} is not implemented for {}", problem.x.type,
         problem.weight.type, tier.name);
  shape_slabs(problem, schedule);

  const int64_t m = problem.m(), panels = ceil_div(problem.n(), kCellWidth);
  const int64_t batches = product(problem.out.batch_shape);
  const double weights =
      static_cast<double>(batches * panels * kCellWidth) * static_cast<double>(problem.k());
  schedule.threads = problem.out_rows_are_disjoint
                         ? threads_for(weights * (0.06 + static_cast<double>(m) / 40))
                         : 1;

  // Threads share the columns, and the rows too when the columns are too few.
  const int64_t threads = schedule.threads;
  const int64_t for_threads = std::min(ceil_div(threads, panels * batches), ceil_div(m, 8));
  schedule.block_rows = ceil_div(m, std::max(ceil_div(m, kMostBlockRows), for_threads));
  schedule.row_blocks = ceil_div(m, schedule.block_rows);
  const bool enough_blocks = schedule.row_blocks * batches >= 8 * threads;
  const int64_t spans_each = std::clamp<int64_t>(problem.n() / (threads * schedule.span), 1, 4);
  schedule.column_ranges =
      threads == 1 || enough_blocks ? 1 : std::min(panels, threads * spans_each);

  // Spans of equal width, so that none is too narrow to repay its preparation.
  const int64_t range_panels = ceil_div(panels, schedule.column_ranges);
  schedule.span =
      ceil_div(range_panels, ceil_div(range_panels * kCellWidth, schedule.span)) * kCellWidth;

  const Product& chosen = *schedule.product;
  const int64_t blocks = ceil_div(std::min(schedule.cell_depth, problem.k()), kBlock);
  schedule.prepared_pitch = chosen.header_bytes + blocks * chosen.block_bytes;
  const int64_t cells = ceil_div(problem.k(), schedule.cell_depth);
  schedule.prepared_cells =
      cells <= kMostPreparedBytes / (schedule.prepared_pitch * schedule.block_rows) ? cells : 1;
  return schedule;
}

}  // namespace fh
