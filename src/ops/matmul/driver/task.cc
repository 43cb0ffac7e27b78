#include "ops/matmul/driver/task.h"

#include <algorithm>
#include <array>
#include <optional>

#include "ops/matmul/driver/output.h"
#include "ops/matmul/driver/prepared_rows.h"
#include "runtime/threads.h"

namespace fh {
namespace {

// The part of a thread's workspace whose size is fixed.
struct alignas(kCacheLine) Buffers {
  uint8_t kernel[kKernelScratchBytes];
  uint8_t weight[WeightSource::kSpareBytes];
  float scales[kMaxCellBlocks * kCellWidth], offsets[kMaxCellBlocks * kCellWidth];
  float outer_scales[kCellWidth];
  Output::Buffers output;
};

class Task {
 public:
  Task(const TaskContext& context, const RowBlock& block, int64_t number, uint8_t* share)
      : kernels_(context.kernels),
        problem_(block.problem),
        schedule_(block.schedule),
        buffers_(*reinterpret_cast<Buffers*>(share + context.scratch.buffers)),
        prepared_(context, block, number, share + context.scratch.prepared),
        sums_(reinterpret_cast<float*>(share + context.scratch.sums)),
        rows_(block.rows),
        output_(context, block, buffers_.output),
        weight_({problem_.weight, context.memory, block.weight}, problem_.widens_weight()),
        scales_(problem_.scales, context.memory, block.scales),
        offsets_(ScaleSource::of_expert(problem_.offsets, context.memory, block.expert)),
        outer_scales_(problem_.outer_scales, context.memory) {
    if (!problem_.scales) std::fill_n(buffers_.scales, kCellWidth, 1.0F);
  }

  // The thread is likely to go on from `end` to `next_end`.
  void run(int64_t begin, int64_t end, int64_t next_end) {
    for (int64_t n = begin; n < end; n += schedule_.span) {
      const int64_t width = std::min(schedule_.span, end - n);
      std::fill_n(sums_, round_up(width, kCellWidth) * rows_, 0.0F);
      output_.prefetch(n, width);
      multiply_span(n, end, n + width == end ? next_end : end);
      for (int64_t done = 0; done < width; done += kCellWidth)
        output_.write(n + done, sums_ + done * rows_);
    }
  }

 private:
  Region slab_at(int64_t k, int64_t n, int64_t end) const {
    return {k, std::min(schedule_.slab_depth, problem_.k() - k), n,
            std::min(schedule_.span, end - n)};
  }

  int64_t group_of(int64_t k) const {
    return problem_.group_size == 0 ? 0 : k / problem_.group_size;
  }

  Prefetcher table_prefetcher(const ScaleSource& table, const Region& slab) const {
    const int64_t first = group_of(slab.k), groups = group_of(slab.k + slab.depth - 1) - first + 1;
    return table.prefetcher(slab.k == 0 ? -1 : group_of(slab.k - 1), first, groups, slab.n,
                            slab.width);
  }

  void multiply_span(int64_t n, int64_t end, int64_t next_end) {
    // Other scales keep subnormal operands: the weights under the least E8M0 one are normal, and
    // qemu would lose FLOAT16's as it widens them.
    std::optional<FlushSubnormals> flush;
    if (bits_of(problem_.x_type()) == 16 || problem_.is_w4a8())
      flush.emplace(problem_.scales.type == ACL_BF16);
    if (schedule_.kernel->sweep != nullptr) return sweep(slab_at(0, n, end));
    for (int64_t k = 0; k < problem_.k(); k += schedule_.slab_depth) {
      const Region slab = slab_at(k, n, end);
      const int64_t ahead = schedule_.lead_columns != 0 ? schedule_.lead_columns : slab.width;
      multiply_slab(slab, k + slab.depth == problem_.k() ? slab_at(0, n + ahead, next_end)
                                                         : slab_at(k + slab.depth, n, end));
    }
  }

  void sweep(const Region& slab) {
    const Matrix& weight = problem_.weight;
    const ScaleTable& scales = problem_.scales;
    const int64_t scale_stride = weight.transposed ? scales.column_stride : scales.row_stride;
    schedule_.kernel->sweep(
        {.type = weight.type,
         .scale_type = scales.kernel_type(),
         .codes = weight_.address(slab),
         .scales = scales ? scales_.address(0, slab.n) : nullptr,
         .offsets = problem_.offsets ? offsets_.address(0, slab.n) : nullptr,
         .pitch = (weight.nz ? weight.strip_stride : weight.row_stride) * weight.bits() / 8,
         .scale_pitch = scale_stride * scales.bits() / 8,
         .outer_scales = problem_.outer_scales ? outer_scales_.address(0, slab.n) : nullptr,
         .outer_pitch = bytes_of(ACL_FLOAT, problem_.outer_scales.row_stride),
         .width = slab.width,
         .blocks = slab.depth / kBlock,
         .group_blocks = (problem_.group_size == 0 ? slab.depth : problem_.group_size) / kBlock,
         .prepared = prepared_.at(0, slab.depth),
         .prepared_pitch = schedule_.prepared_pitch,
         .rows = rows_,
         .sums = sums_,
         .nz = weight.nz,
         .prefetch_near = schedule_.prefetch_near,
         .fetching = schedule_.fetching});
  }

  void multiply_slab(const Region& slab, const Region& next) {
    const int64_t cells =
        ceil_div(slab.depth, schedule_.cell_depth) * ceil_div(slab.width, kCellWidth);
    Prefetcher weights = weight_.prefetcher(next, schedule_.prefetch_near,
                                            schedule_.fetching == Fetching::kAcrossPages),
               scales = table_prefetcher(scales_, next), offsets = table_prefetcher(offsets_, next);
    Prefetcher outer_scales =
        outer_scales_.prefetcher(-1, next.k / kLevel0Size, 1, next.n, next.width);
    const int64_t weight_lines = ceil_div(weights.lines(), cells),
                  table_lines = ceil_div(scales.lines(), cells);
    int64_t lines_left = weights.lines();

    std::array<uint8_t, kMaxCellBlocks> group_of_block{};
    Cell cell{.type = problem_.weight_type(),
              .k_contiguous = problem_.weight.transposed,
              .scales = buffers_.scales,
              .group_of_block = group_of_block.data()};
    for (int64_t k = slab.k; k < slab.k + slab.depth; k += schedule_.cell_depth) {
      const int64_t depth = std::min(schedule_.cell_depth, problem_.k() - k);
      const int64_t first_group = group_of(k), groups = map_blocks(k, depth, group_of_block);
      const uint8_t* prepared = prepared_.at(k, depth);
      for (int64_t done = 0; done < slab.width; done += kCellWidth) {
        const int64_t n = slab.n + done;
        weight_.locate(kernels_, {k, depth, n, std::min(kCellWidth, slab.width - done)},
                       buffers_.weight, cell);
        scales_.load(kernels_, first_group, groups, n, buffers_.scales);
        cell.offsets = offsets_.load(kernels_, first_group, groups, n, buffers_.offsets);
        if (problem_.outer_scales)
          cell.outer_scales =
              outer_scales_.load(kernels_, k / kLevel0Size, 1, n, buffers_.outer_scales);
        scales.advance(table_lines);
        offsets.advance(table_lines);
        outer_scales.advance<kCellWidth * sizeof(float) / kCacheLine>();
        schedule_.kernel->multiply({cell, prepared, schedule_.prepared_pitch, rows_,
                                    sums_ + done * rows_, buffers_.kernel, weights});
        // Catch up on whatever share of the prefetching the kernel left.
        lines_left -= weight_lines;
        weights.advance(weights.lines() - lines_left);
      }
    }
  }

  // Numbers each block's group from the cell's first, and returns how many groups there are.
  int64_t map_blocks(int64_t k, int64_t depth,
                     std::array<uint8_t, kMaxCellBlocks>& group_of_block) const {
    if (problem_.group_size == 0) return 1;
    int64_t position = k % problem_.group_size;
    uint8_t group = 0;
    for (int64_t block = 0; block * kBlock < depth; ++block, position += kBlock) {
      if (position == problem_.group_size) {
        position = 0;
        ++group;
      }
      group_of_block[block] = group;
    }
    return group + 1;
  }

  const Kernels& kernels_;
  const MatmulProblem& problem_;
  const Schedule& schedule_;
  Buffers& buffers_;
  PreparedRows prepared_;
  float* sums_;  // For each 64 columns of the span, rows x 64.
  int64_t rows_;
  Output output_;
  WeightSource weight_;
  ScaleSource scales_, offsets_, outer_scales_;
};

}  // namespace

TaskScratch::TaskScratch(ScratchLayout& scratch, int64_t prepared_bytes, int64_t sums_bytes)
    : buffers(scratch.reserve(sizeof(Buffers))),
      prepared(scratch.reserve(PreparedRows::room_for(prepared_bytes))),
      sums(scratch.reserve(sums_bytes)) {}

void multiply_blocks(const TaskContext& context, int64_t blocks, int64_t ranges,
                     const std::function<RowBlock(int64_t)>& block_at) {
  const auto share_of = [&](int thread) { return context.layout.share(context.workspace, thread); };
  for (int thread = 0; thread < context.threads; ++thread)
    PreparedRows::clear(share_of(thread) + context.scratch.prepared);
  parallel_for(context.threads, blocks * ranges, [&](int64_t task, int thread) {
    const int64_t number = task / ranges, range = task % ranges;
    const RowBlock block = block_at(number);
    const int64_t n = block.problem.n(), cells = ceil_div(n - block.first_column, kCellWidth);
    const auto column = [&](int64_t at) {
      return std::min(block.first_column + cells * at / ranges * kCellWidth, n);
    };
    Task(context, block, number, share_of(thread))
        .run(column(range), column(range + 1), column(range + 2));
  });
}

}  // namespace fh
