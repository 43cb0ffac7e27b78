#include "ops/quantize/dynamic_run.h"

#include "ops/common/dynamic_quantization.h"
#include "ops/common/float_rows.h"
#include "ops/common/groups.h"
#include "ops/common/no_work.h"

namespace fh {
namespace {

class DynamicPlan : public Plan {
 protected:
  explicit DynamicPlan(const DynamicQuantArguments& arguments)
      : type_(arguments.y.dtype == ACL_INT32 ? ACL_INT4 : arguments.y.dtype),
        scale_(Rows::of_elements(arguments.scale)),
        offset_(Rows::of_elements(arguments.offset)) {
    const bool disjoint = arguments.y.has_disjoint_rows() && arguments.scale.has_disjoint_rows() &&
                          (!arguments.offset || arguments.offset->has_disjoint_rows());
    threads_ = disjoint ? threads_for(static_cast<double>(arguments.x.count()) / 2) : 1;
  }

  Quantization write_scales(const RowExtent& extent, const Addresses& memory, int64_t index) const {
    const float largest = largest_of(type_);
    const float scale =
        offset_ ? (extent.highest - extent.lowest) / (2 * largest + 1) : extent.peak / largest;
    store_unaligned(scale_.row(memory, index).address(), scale);
    if (!offset_) return quantization_for_peak(type_, RoundMode::kRint, extent.peak);
    const float offset = largest - extent.highest / scale;
    store_unaligned(offset_.row(memory, index).address(), offset);
    // A larger offset could lose enough in its sum to leave the range.
    if (std::isnormal(1 / scale) && std::abs(offset) < 0x1p16F)
      return {.type = type_, .multiplier = 1 / scale, .offset = {offset}, .in_range = true};
    return {.type = type_, .divisor = {scale < kInfinity ? scale : kNan}, .offset = {offset}};
  }

  aclDataType type_;
  Rows scale_, offset_;
};

class DynamicRowPlan final : public DynamicPlan {
 public:
  explicit DynamicRowPlan(const DynamicQuantArguments& arguments)
      : DynamicPlan(arguments),
        x_(arguments.x, scratch_),
        y_(arguments.y, scratch_),
        smoothing_(arguments.smooth_scales, scratch_),
        groups_(arguments.group_index, Groups::List::kTotals, x_.rows().count()),
        next_row_(bytes_of(arguments.x.dtype, arguments.x.stride(-2))),
        values_(scratch_.reserve(arguments.x.size(-1) * 4)) {}

  const char* method() const override { return offset_ ? "asymmetric" : "symmetric"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const auto segments = groups_.read(memory);
    parallel_segments(
        threads_, segments, [&](int64_t group, int64_t begin, int64_t end, int thread) {
          uint8_t* share = scratch_.share(workspace, thread);
          auto* values = reinterpret_cast<float*>(share + values_);
          const int64_t length = x_.rows().length();
          RowLoad load{x_.rows().dtype(), nullptr, smoothing_.read(kernels_, memory, group, share),
                       static_cast<bool>(offset_), next_row_};
          load.prefetch_near = host_.prefetches_near();
          for (int64_t row = begin; row < end; ++row) {
            load.x = x_.read(memory, row, share);
            const Quantization how =
                write_scales(kernels_.load_row(load, length, values), memory, row);
            y_.write(memory, row, share,
                     [&](uint8_t* codes) { quantize_row(kernels_, how, values, length, codes); });
          }
        });
  }

 private:
  DenseRows x_, y_;
  FloatRows smoothing_;
  Groups groups_;
  int64_t next_row_, values_;
};

// Goes twice down a strip of columns. Each gets the same bits as it would as a row.
class DynamicColumnPlan final : public DynamicPlan {
 public:
  explicit DynamicColumnPlan(const DynamicQuantArguments& arguments)
      : DynamicPlan(arguments),
        x_(arguments.x),
        y_(arguments.y),
        smoothing_(Rows::of_elements(arguments.smooth_scales)),
        depth_(arguments.x.size(-2)),
        matrices_(x_.count() / depth_),
        next_row_(bytes_of(arguments.x.dtype, arguments.x.stride(-2))) {
    scratch_.reserve(sizeof(Buffers));
    const int64_t strips = std::max(ceil_div(x_.length(), kWidest), ceil_div(threads_, matrices_));
    width_ = round_up(ceil_div(x_.length(), strips), kCacheLine);
  }

  const char* method() const override { return "columns"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const int64_t strips = ceil_div(x_.length(), width_);
    parallel_for(threads_, matrices_ * strips, [&](int64_t task, int thread) {
      const int64_t first = task % strips * width_;
      const Strip strip{task / strips, first, std::min(width_, x_.length() - first)};
      auto& buffers = *reinterpret_cast<Buffers*>(scratch_.share(workspace, thread));
      measure(memory, strip, buffers);
      write_codes(memory, strip, buffers);
    });
  }

 private:
  static constexpr int64_t kWidest = 2048;
  using Floats = float[kWidest];
  struct alignas(kCacheLine) Buffers {
    uint8_t x[kWidest * 2], codes[kWidest];
    Floats values, peaks, lowest, highest, divisors, multipliers, offsets;
  };
  struct Strip {
    int64_t matrix, first, count;
  };

  Affine smoothed_row(const Addresses& memory, const Strip& strip, int64_t row,
                      Buffers& buffers) const {
    const Run x = x_.row(memory, strip.matrix * depth_ + row).part(strip.first, strip.count);
    Affine how{.type = x_.dtype(), .x = x.read(buffers.x), .next_row = next_row_};
    if (smoothing_)
      kernels_.convert(x_.dtype(), smoothing_.row(memory, row).address(), ACL_FLOAT, &how.factor,
                       1);
    return how;
  }

  void measure(const Addresses& memory, const Strip& strip, Buffers& buffers) const {
    std::fill_n(buffers.peaks, strip.count, 0.0F);
    std::fill_n(buffers.lowest, strip.count, kInfinity);
    std::fill_n(buffers.highest, strip.count, -kInfinity);
    for (int64_t row = 0; row < depth_; ++row) {
      kernels_.affine(smoothed_row(memory, strip, row, buffers), strip.count, buffers.values);
      kernels_.raise_peaks(ACL_FLOAT, reinterpret_cast<uint8_t*>(buffers.values), strip.count,
                           buffers.peaks);
      if (offset_)
        kernels_.widen_ranges(buffers.values, strip.count, buffers.lowest, buffers.highest);
    }
  }

  void write_codes(const Addresses& memory, const Strip& strip, Buffers& buffers) const {
    bool divides = false;
    for (int64_t i = 0; i < strip.count; ++i) {
      const float peak = buffers.peaks[i];
      const Quantization how =
          write_scales(std::isnan(peak) ? RowExtent{peak, kNan, kNan}
                                        : RowExtent{peak, buffers.lowest[i], buffers.highest[i]},
                       memory, strip.matrix * x_.length() + strip.first + i);
      buffers.divisors[i] = how.divisor.value;
      buffers.multipliers[i] = how.multiplier;
      buffers.offsets[i] = how.offset.value;
      divides = divides || how.divisor.value != 1;
    }
    const int64_t per_element = y_.dtype() == ACL_INT32 ? 8 : 1;
    for (int64_t row = 0; row < depth_; ++row) {
      Affine how = smoothed_row(memory, strip, row, buffers);
      if (divides) {
        how.last_scales = buffers.divisors, how.divides = true;
        kernels_.affine(how, strip.count, buffers.values);
        how = {.type = ACL_FLOAT, .x = buffers.values};
      }
      how.scales = buffers.multipliers;
      if (offset_) how.offsets = buffers.offsets;
      const Run y = y_.row(memory, strip.matrix * depth_ + row)
                        .part(strip.first / per_element, strip.count / per_element);
      y.write(buffers.codes, [&](uint8_t* codes) {
        if (type_ == ACL_INT8) return kernels_.narrowing_affine(how, strip.count, type_, {codes});
        kernels_.affine(how, strip.count, buffers.values);
        kernels_.quantize({type_}, buffers.values, strip.count, codes);
      });
    }
  }

  Rows x_, y_, smoothing_;
  int64_t depth_, matrices_, next_row_, width_;
};

// Rows without a value have no peak, as rows of zeros have none.
class EmptyRowsPlan final : public Plan {
 public:
  explicit EmptyRowsPlan(const DynamicQuantArguments& arguments)
      : scale_(Rows::of_elements(arguments.scale)), offset_(Rows::of_elements(arguments.offset)) {}

  const char* method() const override { return "empty rows"; }

  void run(const Addresses& memory, uint8_t* /*workspace*/) const override {
    for (int64_t row = 0; row < scale_.count(); ++row) {
      store_unaligned(scale_.row(memory, row).address(), 0.0F);
      if (offset_) store_unaligned(offset_.row(memory, row).address(), 0.0F);
    }
  }

 private:
  Rows scale_, offset_;
};

}  // namespace

PlanPointer make_dynamic_row_plan(const DynamicQuantArguments& arguments) {
  if (arguments.scale.count() == 0) return std::make_shared<NoWork>();
  if (arguments.x.count() == 0) return std::make_shared<EmptyRowsPlan>(arguments);
  return std::make_shared<DynamicRowPlan>(arguments);
}

PlanPointer make_dynamic_column_plan(DynamicQuantArguments arguments) {
  Tensor &x = arguments.x, &y = arguments.y;
  if (x.count() > 0 && (x.stride(-2) != 1 || y.dtype == ACL_INT32))
    return std::make_shared<DynamicColumnPlan>(arguments);
  // The columns lie side by side, as the rows of the transpose.
  for (Tensor* each : {&x, &y}) *each = each->with_axes_swapped(x.rank() - 2, x.rank() - 1);
  return make_dynamic_row_plan(arguments);
}

}  // namespace fh
