#include "ops/quantize/mx_run.h"

#include <algorithm>
#include <optional>

#include "runtime/threads.h"
#include "tensor/rows.h"

namespace fh {
namespace {

// Rows are taken in pieces, so that the workspace does not grow with them.
constexpr int64_t kPiece = 4096;

struct alignas(kCacheLine) MxBuffers {
  uint8_t x[kPiece * 4], smoothing[kPiece * 2], codes[kPiece], exponents[kPiece];
  float scales[kPiece], values[kPiece];
};

class MxPlan : public Plan {
 protected:
  explicit MxPlan(const MxJob& job)
      : rule_(job.rule),
        x_(job.x),
        y_(job.y),
        pairs_(job.exponents.without_last_axis()),
        pair_step_(job.exponents.stride(-1)),
        may_flush_(is_nearest(rule_.mode) && rule_.divisor == 0 && !job.level0) {
    scratch_.reserve(sizeof(MxBuffers));
    const bool disjoint = job.y.has_disjoint_rows() && job.exponents.has_disjoint_rows() &&
                          (!job.level0 || job.level0->has_disjoint_rows());
    threads_ = disjoint ? threads_for(static_cast<double>(job.x.count())) : 1;
  }

  // Calls body(task, buffers).
  template <typename Body>
  void run_tasks(int64_t tasks, uint8_t* workspace, const Body& body) const {
    parallel_ranges(threads_, tasks, [&](int64_t begin, int64_t end, int thread) {
      std::optional<FlushSubnormals> flush;
      if (may_flush_) flush.emplace(false);
      for (int64_t task = begin; task < end; ++task)
        body(task, *reinterpret_cast<MxBuffers*>(scratch_.share(workspace, thread)));
    });
  }

  // Writes the first or the second byte of each of a run of pairs.
  void write_exponents(const Run& pairs, int64_t which, const uint8_t* bytes,
                       int64_t stride) const {
    copy_values(8, pairs.count, bytes, 0, stride, pairs.base, pairs.first + which * pair_step_,
                pairs.stride);
  }

  MxRule rule_;
  Rows x_, y_, pairs_;
  int64_t pair_step_;
  // No subnormal result is then a scale, and each has the code of zero.
  bool may_flush_;
};

class MxRowPlan final : public MxPlan {
 public:
  explicit MxRowPlan(const MxJob& job)
      : MxPlan(job), level0_(job.level0), smoothing_(job.smoothing) {}

  const char* method() const override { return level0_ ? "dual-level" : "mx-rows"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const int64_t pair_size = 2 * rule_.block_size, step = kPiece / pair_size * pair_size,
                  pieces = ceil_div(x_.length(), step);
    run_tasks(x_.count() * pieces, workspace, [&](int64_t task, MxBuffers& buffers) {
      const int64_t row = task / pieces, first = task % pieces * step,
                    count = std::min(step, x_.length() - first);
      const uint8_t* x = x_.row(memory, row).part(first, count).read(buffers.x);
      const Run pairs = pairs_.row(memory, row).part(first / pair_size, ceil_div(count, pair_size));
      const bool in_place = pair_step_ == 1 && pairs.stride == 2;
      uint8_t* exponents = in_place ? pairs.address() : buffers.exponents;
      exponents[2 * pairs.count - 1] = 0;  // The spare byte, unless a block overwrites it.

      y_.row(memory, row).part(first, count).write(buffers.codes, [&](uint8_t* codes) {
        if (!level0_) return kernels_.mx_quantize(rule_, x_.dtype(), x, count, codes, exponents);
        const uint8_t* smoothing =
            smoothing_ ? smoothing_.row(memory, 0).part(first, count).read(buffers.smoothing)
                       : nullptr;
        kernels_.dual_level_quantize(rule_, x_.dtype(), x, smoothing, count, codes, buffers.scales,
                                     exponents);
        const Run level0 =
            level0_.row(memory, row).part(first / kLevel0Size, ceil_div(count, kLevel0Size));
        copy_values(32, level0.count, reinterpret_cast<uint8_t*>(buffers.scales), 0, 1, level0.base,
                    level0.first, level0.stride);
      });
      for (int64_t which = 0; !in_place && which < 2; ++which)
        write_exponents(pairs, which, exponents + which, 2);
    });
  }

 private:
  Rows level0_, smoothing_;
};

// The quantized axis is second to last, so a block is a run of rows.
class MxColumnPlan final : public MxPlan {
 public:
  explicit MxColumnPlan(const MxJob& job)
      : MxPlan(job), depth_(job.x.size(-2)), pairs_down_(ceil_div(depth_, 2 * rule_.block_size)) {}

  const char* method() const override { return "mx-columns"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const int64_t pieces = ceil_div(x_.length(), kWidth);
    run_tasks(pairs_.count() * pieces, workspace, [&](int64_t task, MxBuffers& buffers) {
      // Down the rows first, so that the block below is the next one read.
      const int64_t pair = task % pairs_.count(), first = task / pairs_.count() * kWidth,
                    count = std::min(kWidth, x_.length() - first);
      const int64_t top = pair / pairs_down_ * depth_;
      for (int64_t which = 0; which < 2; ++which) {
        const int64_t begin = (pair % pairs_down_ * 2 + which) * rule_.block_size;
        quantize_block(memory, top + begin, top + std::min(begin + rule_.block_size, depth_), first,
                       count, buffers);
        write_exponents(pairs_.row(memory, pair).part(first, count), which, buffers.exponents, 1);
      }
    });
  }

 private:
  // A block of 32 such rows stays in the second-level cache between its two passes.
  static constexpr int64_t kWidth = kMostMxColumns;

  bool try_at_once(const Addresses& memory, int64_t begin, int64_t end, int64_t first,
                   int64_t count, uint8_t* exponents) const {
    const auto run = [&](const Rows& rows, int64_t row) {
      return rows.row(memory, std::min(row, end - 1)).part(first, count);
    };
    const Run x = run(x_, begin), next_x = run(x_, begin + 1), y = run(y_, begin),
              next_y = run(y_, begin + 1);
    if (!x.is_dense() || !y.is_dense() || !next_y.is_dense()) return false;
    const int64_t pitch = next_x.address() - x.address();
    return kernels_.try_mx_columns(rule_, x_.dtype(),
                                   {x.address(), y.address(), exponents, end - begin, count, pitch,
                                    next_y.address() - y.address(), (end - begin) * pitch});
  }

  void quantize_block(const Addresses& memory, int64_t begin, int64_t end, int64_t first,
                      int64_t count, MxBuffers& buffers) const {
    std::fill_n(buffers.exponents, count, 0);
    if (begin >= end || try_at_once(memory, begin, end, first, count, buffers.exponents)) return;
    const auto x = [&](int64_t row) {
      return x_.row(memory, row).part(first, count).read(buffers.x);
    };
    std::fill_n(buffers.scales, count, 0.0F);
    for (int64_t row = begin; row < end; ++row)
      kernels_.raise_peaks(x_.dtype(), x(row), count, buffers.scales);
    kernels_.mx_exponents(rule_, buffers.scales, count, buffers.exponents);
    RowLoad load{.type = x_.dtype(), .factors = buffers.scales};
    load.has_huge_factors = std::any_of(buffers.scales, buffers.scales + count,
                                        [](float inverse) { return inverse > kHugeMultiplier; });
    for (int64_t row = begin; row < end; ++row) {
      load.x = x(row);
      kernels_.load_row(load, count, buffers.values);
      y_.row(memory, row).part(first, count).write(buffers.codes, [&](uint8_t* codes) {
        kernels_.quantize({rule_.type, rule_.mode}, buffers.values, count, codes);
      });
    }
  }

  int64_t depth_, pairs_down_;
};

}  // namespace

PlanPointer make_mx_row_plan(const MxJob& job) { return std::make_shared<MxRowPlan>(job); }

PlanPointer make_mx_column_plan(MxJob job, int64_t axis) {
  const int64_t second_to_last = job.x.rank() - 2;
  for (Tensor* tensor : {&job.x, &job.y, &job.exponents})
    *tensor = tensor->with_axes_swapped(axis, second_to_last);
  return std::make_shared<MxColumnPlan>(job);
}

}  // namespace fh
