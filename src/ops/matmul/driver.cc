#include "ops/matmul/driver.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "ops/matmul/schedule.h"
#include "ops/matmul/sources.h"
#include "runtime/threads.h"

namespace fh {
namespace {

constexpr int64_t kFinishRows = 32;

// The part of a thread's workspace whose size is fixed.
struct alignas(kCacheLine) Buffers {
  uint8_t product[kProductScratchBytes];
  uint8_t weight[WeightSource::kSpareBytes];
  uint8_t x[std::max(kMaxCellBlocks * 2, kDeepCellBlocks) * kBlock];
  uint8_t out[kFinishRows * kCellWidth * sizeof(float)];
  float scales[kMaxCellBlocks * kCellWidth], offsets[kMaxCellBlocks * kCellWidth];
  float outer_scales[kCellWidth], bias[kCellWidth], quant_scale[kCellWidth],
      quant_offset[kCellWidth];
  float column_scales[kCellWidth], row_scales[kMostBlockRows];
  int32_t integer_bias[kCellWidth];
  int64_t prepared_block;  // The row block whose prepared rows the thread holds, or -1.
};

class MatmulPlan final : public Plan {
 public:
  explicit MatmulPlan(MatmulProblem problem);
  void run(const Addresses& memory, uint8_t* workspace) const override;
  const char* method() const override { return schedule_.product->name; }
  std::array<const Matrix*, 2> matrices() const override { return {&problem_.weight}; }

 private:
  friend class Task;

  Buffers& buffers_in(uint8_t* share) const {
    return *reinterpret_cast<Buffers*>(share + buffers_);
  }

  MatmulProblem problem_;
  Schedule schedule_;
  Indexer x_batches_, weight_batches_, out_batches_, scale_batches_, exponent_batches_,
      bias_batches_;
  int64_t buffers_, prepared_, sums_;
};

// A block of rows times a range of columns, on one thread.
class Task {
 public:
  Task(const MatmulPlan& plan, const Addresses& memory, uint8_t* share, int64_t block)
      : Task(plan, memory, share, block, block / plan.schedule_.row_blocks) {}

  // The thread is likely to go on from `end` to `next_end`.
  void run(int64_t begin, int64_t end, int64_t next_end) {
    for (int64_t n = begin; n < end; n += schedule_.span) {
      const int64_t width = std::min(schedule_.span, end - n);
      std::fill_n(sums_, round_up(width, kCellWidth) * rows_, 0.0F);
      multiply_span(n, end, n + width == end ? next_end : end);
      if (schedule_.prepared_cells * schedule_.cell_depth >= problem_.k())
        buffers_.prepared_block = block_;
      for (int64_t done = 0; done < width; done += kCellWidth)
        finish(n + done, sums_ + done * rows_);
    }
  }

 private:
  Task(const MatmulPlan& plan, const Addresses& memory, uint8_t* share, int64_t block,
       int64_t batch)
      : kernels_(plan.kernels_),
        problem_(plan.problem_),
        schedule_(plan.schedule_),
        memory_(memory),
        buffers_(plan.buffers_in(share)),
        prepared_(share + plan.prepared_),
        sums_(reinterpret_cast<float*>(share + plan.sums_)),
        block_(block),
        first_row_(block % schedule_.row_blocks * schedule_.block_rows),
        rows_(std::min(schedule_.block_rows, problem_.m() - first_row_)),
        x_(problem_.x, memory, plan.x_batches_(batch)),
        out_(problem_.out, memory, plan.out_batches_(batch)),
        weight_({problem_.weight, memory, plan.weight_batches_(batch)}, problem_.widens()),
        scales_(problem_.scales, memory, plan.scale_batches_(batch)),
        offsets_(problem_.offsets, memory),
        outer_scales_(problem_.outer_scales, memory),
        x_exponents_(problem_.x_exponents, memory, plan.exponent_batches_(batch)),
        x_outer_scales_(problem_.x_outer_scales, memory),
        bias_(problem_.bias, memory, plan.bias_batches_(batch)) {
    const ScaleSource row_scales(problem_.row_scales, memory);
    for (int64_t row = 0; problem_.row_scales && row < rows_; ++row)
      buffers_.row_scales[row] = load_unaligned<float>(row_scales.address(0, first_row_ + row));
  }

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
    if (problem_.x.bits() == 16) flush.emplace(problem_.scales.type == ACL_BF16);
    for (int64_t k = 0; k < problem_.k(); k += schedule_.slab_depth) {
      const Region slab = slab_at(k, n, end);
      multiply_slab(slab, k + slab.depth == problem_.k() ? slab_at(0, n + slab.width, next_end)
                                                         : slab_at(k + slab.depth, n, end));
    }
  }

  void multiply_slab(const Region& slab, const Region& next) {
    const int64_t cells =
        ceil_div(slab.depth, schedule_.cell_depth) * ceil_div(slab.width, kCellWidth);
    Prefetcher weights = weight_.prefetcher(next, schedule_.prefetch_near),
               scales = table_prefetcher(scales_, next), offsets = table_prefetcher(offsets_, next);
    Prefetcher outer_scales =
        outer_scales_.prefetcher(-1, next.k / kLevel0Size, 1, next.n, next.width);
    const int64_t weight_lines = ceil_div(weights.lines(), cells),
                  table_lines = ceil_div(scales.lines(), cells);
    int64_t lines_left = weights.lines();

    std::array<uint8_t, kMaxCellBlocks> group_of_block{};
    Cell cell{.type = problem_.weight_type(),
              .k_contiguous = problem_.weight.transposed,
              .group_of_block = group_of_block.data()};
    for (int64_t k = slab.k; k < slab.k + slab.depth; k += schedule_.cell_depth) {
      const int64_t depth = std::min(schedule_.cell_depth, problem_.k() - k);
      const int64_t first_group = group_of(k), groups = map_blocks(k, depth, group_of_block);
      const uint8_t* prepared = prepare(k, depth);
      for (int64_t done = 0; done < slab.width; done += kCellWidth) {
        const int64_t n = slab.n + done;
        weight_.locate(kernels_.matmul, {k, depth, n, std::min(kCellWidth, slab.width - done)},
                       buffers_.weight, cell);
        cell.scales = scales_.load(kernels_, first_group, groups, n, buffers_.scales);
        cell.offsets = offsets_.load(kernels_, first_group, groups, n, buffers_.offsets);
        if (problem_.outer_scales)
          cell.outer_scales =
              outer_scales_.load(kernels_, k / kLevel0Size, 1, n, buffers_.outer_scales);
        scales.advance(table_lines);
        offsets.advance(table_lines);
        outer_scales.advance<kCellWidth * sizeof(float) / kCacheLine>();
        schedule_.product->multiply({cell, prepared, schedule_.prepared_pitch, rows_,
                                     sums_ + done * rows_, buffers_.product, weights});
        // Catch up on whatever share of the prefetching the product left.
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

  const uint8_t* prepare(int64_t k, int64_t depth) {
    const int64_t cell = k / schedule_.cell_depth;
    uint8_t* prepared =
        prepared_ + (schedule_.prepared_cells > 1 ? cell : 0) * rows_ * schedule_.prepared_pitch;
    if (buffers_.prepared_block == block_) return prepared;

    std::array<uint8_t, kMaxCellBlocks> exponents{};
    ActivationRun run{problem_.x_type(), buffers_.x, ceil_div(depth, kBlock),
                      exponents.data(),  1,          problem_.weight_type()};
    const bool in_place = depth % kBlock == 0 && problem_.x.has_byte_rows() && !problem_.widens();
    if (!in_place) std::memset(buffers_.x, 0, bytes_of(run.type, run.blocks * kBlock));
    for (int64_t done = 0; done < rows_; ++done) {
      const int64_t row = first_row_ + done;
      if (in_place) {
        run.values = x_.address(row, k);
      } else {
        x_.read({row, k, 1, depth}, buffers_.x, sizeof buffers_.x);
        if (problem_.widens()) widen_int4(buffers_.x, depth);
      }
      if (problem_.x_exponents) {
        for (int64_t block = 0; block < run.blocks; ++block)
          exponents[block] = *x_exponents_.address(k / kBlock + block, row);
      }
      if (problem_.x_outer_scales)
        run.outer_scale = load_unaligned<float>(x_outer_scales_.address(cell, row));
      schedule_.product->prepare(run, prepared + done * schedule_.prepared_pitch);
    }
    return prepared;
  }

  Epilogue epilogue_at(int64_t n) {
    const auto load = [&](const ScaleTable& table, float* out) {
      return ScaleSource(table, memory_).load(kernels_, 0, 1, n, out);
    };
    if (problem_.quant_offsets) {
      load(problem_.quant_offsets, buffers_.quant_offset);
      for (float& offset : buffers_.quant_offset) offset = QuantParam::fit_offset(offset);
    } else if (problem_.quant_params) {
      ScaleSource(problem_.quant_params, memory_).load_folded_offsets(n, buffers_.quant_offset);
    }
    const bool integer_bias = problem_.bias.type == ACL_INT32;
    return {.type = problem_.out.type,
            .integer_sums = problem_.x_type() == ACL_INT8,
            .integer_bias = integer_bias ? bias_.load_integers(n, buffers_.integer_bias) : nullptr,
            .column_scales = load(problem_.column_scales, buffers_.column_scales),
            .row_scales = problem_.row_scales ? buffers_.row_scales : nullptr,
            .bias = integer_bias ? nullptr : bias_.load(kernels_, 0, 1, n, buffers_.bias),
            .quant_scale = load(problem_.quant_params, buffers_.quant_scale),
            .quant_offset = buffers_.quant_offset};
  }

  void finish(int64_t n, const float* sums) {
    const Matrix& out = problem_.out;
    Epilogue epilogue = epilogue_at(n);
    const int64_t columns = std::min(kCellWidth, problem_.n() - n);
    if (columns == kCellWidth && out.column_stride == 1) {
      kernels_.matmul.finish(epilogue, sums, rows_, out_.address(first_row_, n),
                             bytes_of(out.type, out.row_stride));
      return;
    }
    const int64_t pitch = bytes_of(out.type, kCellWidth);
    for (int64_t done = 0; done < rows_; done += kFinishRows) {
      const int64_t rows = std::min(kFinishRows, rows_ - done);
      kernels_.matmul.finish(epilogue, sums + done * kCellWidth, rows, buffers_.out, pitch);
      out_.write({first_row_ + done, n, rows, columns}, buffers_.out, pitch);
      if (epilogue.row_scales != nullptr) epilogue.row_scales += rows;
    }
  }

  const Kernels& kernels_;
  const MatmulProblem& problem_;
  const Schedule& schedule_;
  const Addresses& memory_;
  Buffers& buffers_;
  uint8_t* prepared_;
  float* sums_;  // For each 64 columns of the span, rows x 64.
  int64_t block_, first_row_, rows_;
  BoundMatrix x_, out_;
  WeightSource weight_;
  ScaleSource scales_, offsets_, outer_scales_, x_exponents_, x_outer_scales_, bias_;
};

MatmulPlan::MatmulPlan(MatmulProblem problem)
    : problem_(std::move(problem)),
      schedule_(schedule_for(problem_, tier_)),
      x_batches_(problem_.x.batches(problem_.out.batch_shape)),
      weight_batches_(problem_.weight.batches(problem_.out.batch_shape)),
      out_batches_(problem_.out.batches(problem_.out.batch_shape)),
      scale_batches_(problem_.scales.batches(problem_.out.batch_shape)),
      exponent_batches_(problem_.x_exponents.batches(problem_.out.batch_shape)),
      bias_batches_(problem_.bias.batches(problem_.out.batch_shape)),
      buffers_(scratch_.reserve(sizeof(Buffers))),
      prepared_(scratch_.reserve(schedule_.prepared_cells * schedule_.block_rows *
                                 schedule_.prepared_pitch)),
      sums_(scratch_.reserve(schedule_.span * schedule_.block_rows * 4)) {
  threads_ = schedule_.threads;
}

void MatmulPlan::run(const Addresses& memory, uint8_t* workspace) const {
  const int64_t panels = ceil_div(problem_.n(), kCellWidth), ranges = schedule_.column_ranges;
  const auto column_at = [&](int64_t range) {
    return std::min(panels * range / ranges * kCellWidth, problem_.n());
  };
  for (int thread = 0; thread < threads_; ++thread)
    buffers_in(scratch_.share(workspace, thread)).prepared_block = -1;
  parallel_for(threads_, out_batches_.count() * schedule_.row_blocks * ranges,
               [&](int64_t task, int thread) {
                 Task(*this, memory, scratch_.share(workspace, thread), task / ranges)
                     .run(column_at(task % ranges), column_at(task % ranges + 1),
                          column_at(task % ranges + 2));
               });
}

// Makes the innermost batch axis more rows, if strides allow. False if they do not.
bool fold_batch_axis(Matrix& matrix) {
  const int64_t size = matrix.batch_shape.back(), stride = matrix.batch_strides.back();
  if (size > 1 && matrix.rows == 1) matrix.row_stride = stride;
  const bool evenly_spaced = size == 1 || stride == matrix.rows * matrix.row_stride;
  matrix.rows *= size;
  matrix.batch_shape.pop_back();
  matrix.batch_strides.pop_back();
  return evenly_spaced;
}

// Batches that share one weight are decoded for once, when they are rows of one matrix.
void fold_batches(MatmulProblem& problem) {
  if (!problem.weight.batch_shape.empty() || !problem.bias.batch_shape.empty() ||
      problem.x_exponents || problem.row_scales)
    return;
  while (!problem.x.batch_shape.empty()) {
    Matrix x = problem.x, out = problem.out;
    if (!fold_batch_axis(x) || !fold_batch_axis(out)) return;
    problem.x = std::move(x);
    problem.out = std::move(out);
  }
}

}  // namespace

PlanPointer plan_matmul(MatmulProblem problem) {
  fold_batches(problem);
  return std::make_shared<MatmulPlan>(std::move(problem));
}

}  // namespace fh
