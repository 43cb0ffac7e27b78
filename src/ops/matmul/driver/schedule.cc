#include "ops/matmul/driver/schedule.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "runtime/threads.h"

namespace fh {
namespace {

constexpr int64_t kMostPreparedBytes = 5 << 20;
// With fewer rows to a block, decoding each cell costs more than keeping the prepared rows saves.
constexpr int64_t kLeastKeptRows = 64;
// A few-row kernel may order a sum by the height of its tile, so threads never divide its rows.
constexpr int64_t kUndividedRows = 16;
// Up to here, the time goes into reading the weight rather than multiplying it.
constexpr int64_t kStreamingRows = 32;
// With more, the sums of a wide span cost more than its long reads save.
constexpr int64_t kLongReadRows = 8;

// A slab of a streamed weight is a few runs of memory in its layout, which the host likes long.
void shape_long_reads(const MatmulProblem& problem, const Host& host, Schedule& schedule) {
  const Matrix& weight = problem.weight;
  // The short strips of a transposed NZ slab are fetched faster one by one.
  if (!(weight.nz && weight.transposed)) schedule.fetching = host.fetching;
  if (weight.nz) {
    schedule.span = 256;
  } else if (weight.transposed) {
    schedule.span = kCellWidth;
    schedule.slab_depth = 4096;
  } else {
    schedule.span = 2048;
    schedule.slab_depth = schedule.cell_depth = weight.bits() == 4 ? 128 : 64;
  }
}

void shape_short_reads(const MatmulProblem& problem, const Host& host, Schedule& schedule) {
  const Matrix& weight = problem.weight;
  if (weight.nz || weight.transposed) {
    schedule.span = kCellWidth;
    const bool one_cell = weight.nz || weight.bits() == 4;
    if (!one_cell) schedule.slab_depth = 2048;
    // In a first-level cache of 32 KB, the next cell evicts the one in use.
    schedule.prefetch_near = one_cell && host.large_first_level;
  } else {
    // Rows lie far apart: deeper cells would outgrow their cache sets, and shallower ones cost
    // more to start than 4-bit codes take to multiply.
    schedule.span = weight.bits() == 4 ? 512 : 1024;
    schedule.slab_depth = schedule.cell_depth =
        std::min<int64_t>(schedule.cell_depth, weight.bits() == 4 ? 256 : 128);
  }
}

void shape_sweeps(const MatmulProblem& problem, const Host& host, Schedule& schedule) {
  schedule.slab_depth = schedule.cell_depth = problem.k();
  schedule.span = 2048;
  schedule.prefetch_near = host.prefetches_near();
  schedule.fetching = host.fetching;
  schedule.reads_whole_rows = !problem.weight.transposed && !problem.weight.nz;
}

// A deep cell of 16-bit floats fills much of the second-level cache, so a slab is only one. If it
// has all of K, its kernel reads memory in order, and the prefetching stays just ahead.
void shape_float_columns(const MatmulProblem& problem, const Host& host, Schedule& schedule) {
  schedule.span = kCellWidth;
  schedule.fetching = host.fetching;
  if (problem.k() > schedule.cell_depth || host.fetching == Fetching::kAcrossPages) return;
  // The four columns in use, and a page.
  schedule.lead_columns = 4 + ceil_div(Prefetcher::kPage, 2 * problem.k());
  schedule.prefetch_near = host.prefetches_near();
}

void shape_slabs(const MatmulProblem& problem, const Host& host, int64_t m, Schedule& schedule) {
  if (schedule.kernel->sweep != nullptr) return shape_sweeps(problem, host, schedule);
  // The strips of a deep NZ cell would share cache sets.
  const int64_t most_blocks = problem.weight.nz ? kMaxCellBlocks : kDeepCellBlocks;
  schedule.slab_depth = schedule.cell_depth =
      std::min(schedule.kernel->max_blocks, most_blocks) * kBlock;
  if (problem.weight.bits() == 16 && schedule.cell_depth == kDeepCellBlocks * kBlock)
    return shape_float_columns(problem, host, schedule);
  // Rows that are prepared as floats outgrow the cache, in narrow spans, at half that number.
  if (m > kStreamingRows / (bits_of(problem.x_type()) >= 16 ? 2 : 1)) {
    schedule.span = 256;
  } else if (host.long_reads && m <= kLongReadRows) {
    shape_long_reads(problem, host, schedule);
  } else {
    shape_short_reads(problem, host, schedule);
  }
}

// Returns the most rows that a block may have.
int64_t plan_preparing(const MatmulProblem& problem, int64_t m, Schedule& schedule) {
  const MatmulKernel& kernel = *schedule.kernel;
  const int64_t blocks = ceil_div(std::min(schedule.cell_depth, problem.k()), kBlock);
  schedule.prepared_pitch = kernel.header_bytes + blocks * kernel.block_bytes;
  schedule.prepared_cells = ceil_div(problem.k(), schedule.cell_depth);
  const int64_t rows = kMostPreparedBytes / schedule.prepared_pitch / schedule.prepared_cells;
  // A sweep's one cell is all of K, so only fewer rows make it smaller.
  if (rows >= std::min(m, kLeastKeptRows) || schedule.prepared_cells == 1)
    return std::min(rows, kMostBlockRows);
  schedule.prepared_cells = 1;
  schedule.span = 1024;  // Wide enough to repay preparing the rows again for each span.
  return kMostBlockRows;
}

// W4A8's sweep scales each group of each row in many steps, so short groups favour its panels.
bool repays_sweeping(const MatmulProblem& problem, int64_t m) {
  const bool is_w4a8 = problem.x_type() == ACL_INT8 && problem.weight_type() == ACL_INT4;
  return !is_w4a8 || problem.group_size == 0 || m <= std::max<int64_t>(4, problem.group_size / 6);
}

Schedule with_kernel(const MatmulProblem& problem, const Tier& tier, int64_t m) {
  const Operands operands{problem.x_type(), problem.weight_type(), problem.weight.transposed,
                          static_cast<bool>(problem.offsets),
                          repays_sweeping(problem, m) ? sweep_operands(problem) : SweepOperands{}};
  const Offer* offer = tier.offer_for(operands, m);
  if (offer == nullptr || !kActivationTypes.contains(operands.x) ||
      !kWeightTypes.contains(operands.weight))
    fail(ACLNN_ERR_INNER, "multiplying {} by {} is not implemented for {}", problem.x.type,
         problem.weight.type, tier.name);
  return {.name = offer->name, .kernel = &offer->kernel};
}

Schedule schedule_on(int thread_count, const MatmulProblem& problem, const Tier& tier,
                     const Host& host, int64_t m) {
  Schedule schedule = with_kernel(problem, tier, m);
  schedule.threads = thread_count;
  shape_slabs(problem, host, m, schedule);
  const int64_t most_rows = plan_preparing(problem, m, schedule);

  const int64_t panels = ceil_div(problem.n(), kCellWidth);
  const int64_t batches = product(problem.out.batch_shape);

  // Threads share the columns, and the rows too when the columns are too few.
  const int64_t threads = schedule.threads;
  const int64_t for_threads =
      std::min(ceil_div(threads, panels * batches), ceil_div(m, kUndividedRows));
  schedule.block_rows = ceil_div(m, std::max(ceil_div(m, most_rows), for_threads));
  schedule.row_blocks = ceil_div(m, schedule.block_rows);
  const bool enough_blocks = schedule.row_blocks * batches >= 16 * threads;
  // Many ranges, since cores rarely run at one speed, and the faster should take more.
  const int64_t spans_each = std::clamp<int64_t>(problem.n() / (threads * schedule.span), 1, 16);
  schedule.column_ranges =
      threads == 1 || enough_blocks ? 1 : std::min(panels, threads * spans_each);

  // Spans of equal width, so that none is too narrow to repay its preparation.
  const int64_t range_panels = ceil_div(panels, schedule.column_ranges);
  schedule.span =
      ceil_div(range_panels, ceil_div(range_panels * kCellWidth, schedule.span)) * kCellWidth;

  return schedule;
}

}  // namespace

SweepOperands sweep_operands(const MatmulProblem& problem) {
  const Matrix& weight = problem.weight;
  const ScaleTable& scales = problem.scales;
  const bool whole_cells = problem.n() % kCellWidth == 0 && problem.k() % kBlock == 0 &&
                           problem.k() <= kMostSweepBlocks * kBlock;
  const bool in_place = problem.x.has_byte_rows() && weight.has_byte_rows() &&
                        !problem.widens_weight() &&
                        weight.strip_width * weight.bits() == (weight.nz ? 8 * kRunBytes : 0);
  const bool scales_alike =
      !scales || (weight.transposed
                      ? scales.has_adjacent_groups()
                      : scales.column_stride == 1 && scales.pair_stride == 2 * scales.row_stride);
  const auto form_of = [](const ScaleTable& table) {
    return std::tuple(table.type, table.row_stride, table.pair_stride, table.column_stride);
  };
  const bool offsets_alike = !problem.offsets || form_of(problem.offsets) == form_of(scales);
  const bool outer_in_rows =
      !problem.outer_scales || (weight.nz && problem.outer_scales.column_stride == 1);
  if (!whole_cells || !in_place || !scales_alike || !offsets_alike || !outer_in_rows) return {};
  return {problem.x.type, scales.kernel_type(), weight.nz, problem.k()};
}

double cycles_for(const MatmulProblem& problem, int64_t rows) {
  const double weights =
      static_cast<double>(round_up(problem.n(), kCellWidth)) * static_cast<double>(problem.k());
  return weights * (0.06 + static_cast<double>(rows) / 40);
}

Schedule schedule_for(const MatmulProblem& problem, const Tier& tier, const Host& host) {
  const double cycles =
      static_cast<double>(product(problem.out.batch_shape)) * cycles_for(problem, problem.m());
  return schedule_on(problem.out_rows_are_disjoint ? threads_for(cycles) : 1, problem, tier, host,
                     problem.m());
}

Schedule schedule_for_rows(const MatmulProblem& problem, const Tier& tier, const Host& host,
                           int64_t rows) {
  return schedule_on(1, problem, tier, host, rows);
}

}  // namespace fh
