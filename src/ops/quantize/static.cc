#include "ops/quantize/static.h"

#include "ops/common/code_rows.h"
#include "ops/common/no_work.h"
#include "tensor/rules.h"

namespace fh {
namespace {

enum class StaticForm { kDivide, kMultiply, kInverse };

struct StaticJob {
  StaticForm form;
  Tensor x, y;
  Tensor scale;  // It and the offset have the values' shape.
  OptionalTensor offset;
  bool scales_twice = false;
  RoundMode mode = RoundMode::kRint;
};

class StaticPlan final : public Plan {
 public:
  explicit StaticPlan(const StaticJob& job)
      : form_(job.form),
        mode_(job.mode),
        scales_twice_(job.scales_twice),
        width_(job.scale.size(-1)),
        x_(job.x, scratch_),
        y_(job.y, scratch_),
        scale_(job.scale, scratch_),
        offset_(job.offset, scratch_),
        values_(scratch_.reserve(kPiece * 4)) {
    const auto varies = [](const OptionalTensor& table) {
      return table && std::any_of(table->strides.begin(), table->strides.end() - 1,
                                  [](int64_t step) { return step != 0; });
    };
    tables_vary_ = varies(job.scale) || varies(job.offset);
    takes_one_pass_ = !scales_twice_ && mode_ == RoundMode::kRint &&
                      (form_ == StaticForm::kInverse ? job.x : job.y).dtype == ACL_INT8;
    threads_ =
        job.y.has_disjoint_rows() ? threads_for(static_cast<double>(job.scale.count()) / 2) : 1;
  }

  const char* method() const override { return "static"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    parallel_ranges(threads_, x_.rows().count(), [&](int64_t begin, int64_t end, int thread) {
      uint8_t* share = scratch_.share(workspace, thread);
      auto* values = reinterpret_cast<float*>(share + values_);
      const float *scale = nullptr, *offset = nullptr;
      for (int64_t row = begin; row < end; ++row) {
        if (row == begin || tables_vary_) {
          scale = scale_.read(kernels_, memory, row, share);
          offset = offset_.read(kernels_, memory, row, share);
        }
        const uint8_t* x = x_.read(memory, row, share);
        if (takes_one_pass_) {
          y_.stream(memory, row, share, [&](Target y) {
            kernels_.narrowing_affine(formula(x, scale, offset), width_, y_.rows().dtype(), y);
          });
          continue;
        }
        y_.write(memory, row, share, [&](uint8_t* y) {
          for (int64_t at = 0; at < width_; at += kPiece) {
            const Piece piece{x + bytes_before(x_, at), scale + at,
                              offset != nullptr ? offset + at : nullptr,
                              std::min(kPiece, width_ - at), y + bytes_before(y_, at)};
            form_ == StaticForm::kInverse ? restore(piece, values) : quantize(piece, values);
          }
        });
      }
    });
  }

 private:
  // Short, so that its floats stay in the first-level cache beside the tables.
  static constexpr int64_t kPiece = 512;
  struct Piece {
    const uint8_t* x;
    const float *scale, *offset;
    int64_t count;
    uint8_t* y;
  };

  // A word may hold eight values.
  int64_t bytes_before(const DenseRows& rows, int64_t value) const {
    return bytes_of(rows.rows().dtype(), rows.rows().length() == width_ ? value : value / 8);
  }

  Affine formula(const uint8_t* x, const float* scale, const float* offset) const {
    Affine how{.type = x_.rows().dtype(),
               .x = x,
               .last_scales = scale,
               .divides = form_ == StaticForm::kDivide,
               .next_row = 4096};
    (form_ == StaticForm::kInverse ? how.offsets : how.last_offsets) = offset;
    return how;
  }

  void quantize(const Piece& piece, float* values) const {
    const auto [x, scale, offset, count, y] = piece;
    Affine how = formula(x, scale, offset);
    if (scales_twice_) {
      kernels_.affine({.type = how.type, .x = x, .scales = scale}, count, values);
      how.type = ACL_FLOAT, how.x = values;
    }
    kernels_.affine(how, count, values);
    const aclDataType type = y_.rows().dtype();
    if (how.divides && (type == ACL_UINT8 || type == ACL_INT32)) {
      kernels_.round_to_whole(mode_, values, count);
      return kernels_.convert(ACL_FLOAT, values, type, y, count);
    }
    if (mode_ != RoundMode::kRint) kernels_.round_to_whole(mode_, values, count);
    kernels_.quantize({type == ACL_INT32 ? ACL_INT4 : type}, values, count, y);
  }

  void restore(const Piece& piece, float* values) const {
    const auto [x, scale, offset, count, y] = piece;
    const aclDataType type = x_.rows().dtype();
    kernels_.convert(type == ACL_INT32 ? ACL_INT4 : type, x, ACL_FLOAT, values, count);
    Affine how{.type = ACL_FLOAT, .x = values, .offsets = offset, .last_scales = scale};
    if (scales_twice_) {
      kernels_.affine(how, count, values);
      how.offsets = nullptr;
    }
    kernels_.narrowing_affine(how, count, y_.rows().dtype(), {y});
  }

  StaticForm form_;
  RoundMode mode_;
  bool scales_twice_, tables_vary_, takes_one_pass_;
  int64_t width_;
  DenseRows x_, y_;
  FloatRows scale_, offset_;
  int64_t values_;
};

// One value, or one for each position along the axis, spread over all of `shape`.
Tensor spread_along(Tensor table, const TypeSet& types, const Shape& shape, int64_t axis) {
  Shape with_ones(shape.size(), 1);
  with_ones[axis] = shape[axis];
  require_plain(table, types, {{1}, {shape[axis]}, with_ones, Shape(shape.size(), 1)},
                "(one value, or one for each position along the axis)");
  const int64_t step = table.count() == 1 ? 0 : table.stride(table.rank() == 1 ? 0 : axis);
  table.shape = shape;
  table.strides.assign(shape.size(), 0);
  table.strides[axis] = step;
  return table;
}

PlanPointer static_plan(StaticJob job, const TypeSet& offset_types, const Shape& shape,
                        int64_t axis) {
  if (job.offset) {
    require_shape(*job.offset, {job.scale.shape}, "like the scale");
    job.offset = spread_along(*job.offset, offset_types, shape, axis);
  }
  job.scale = spread_along(job.scale, kFloatTypes, shape, axis);
  if (job.x.count() == 0) return std::make_shared<NoWork>();
  return std::make_shared<StaticPlan>(job);
}

void check_static_input(const Tensor& x, const TypeSet& types) {
  require_dtype(x, types);
  require_nd(x);
  require_rank(x, 1, kMaxRank);
}

}  // namespace

PlanPointer plan_quantize(const QuantizeArguments& arguments) {
  const auto& [x, scales, zero_points, dtype, axis, out] = arguments;
  check_static_input(x, kFloatTypes);
  require_plain(out, {checked_dtype("dtype", dtype, {ACL_INT8, ACL_UINT8, ACL_INT32, kByteFloats})},
                {x.shape}, "like x");
  require_rank(scales, 1, 1);
  // A single scale has no axis, and frameworks then pass any.
  return static_plan({StaticForm::kDivide, x, out, scales, zero_points},
                     {ACL_INT32, ACL_INT8, ACL_UINT8, kFloatTypes}, x.shape,
                     scales.count() == 1 ? 0 : checked_axis("axis", axis, x));
}

PlanPointer plan_ascend_quant(const AscendQuantArguments& arguments) {
  const Tensor& x = arguments.x;
  check_static_input(x, kFloatTypes);
  const aclDataType type =
      checked_dtype("dstType", arguments.dst_type, {ACL_INT8, ACL_INT4, ACL_INT32, kByteFloats});
  require_dtype(arguments.y, {type}, "to match dstType");
  require_codes_of(arguments.y, x);
  const int64_t axis = checked_axis("axis", arguments.axis, x);
  require(axis >= x.rank() - 2, "axis is {}; it must be x's last, or the one before it",
          arguments.axis);
  using enum RoundMode;
  const RoundMode mode =
      kByteFloats.contains(type)
          ? checked_round_mode("roundMode", arguments.round_mode, {kRound, kRint}, type)
          : checked_round_mode("roundMode", arguments.round_mode,
                               {kRound, kRint, kFloor, kCeil, kTrunc}, type);
  // Here "round" takes ties to even.
  return static_plan({StaticForm::kMultiply, x, arguments.y, arguments.scale, arguments.offset,
                      arguments.scales_twice, mode == kRound ? kRint : mode},
                     kFloatTypes, x.shape, axis);
}

PlanPointer plan_anti_quant(const AntiQuantArguments& arguments) {
  const auto& [x, scale, offset, dst_type, scales_twice, y] = arguments;
  check_static_input(x, {ACL_INT8, ACL_INT4, ACL_INT32, kByteFloats});
  const Shape shape = joined(without_last(x.shape), {x.size(-1) * (x.dtype == ACL_INT32 ? 8 : 1)});
  require_plain(y, {checked_dtype("dstType", dst_type, kHalfTypes)}, {shape},
                "(one for each of x's values)");
  require_rank(scale, 1, 1);
  return static_plan({StaticForm::kInverse, x, y, scale, offset, scales_twice}, kFloatTypes, shape,
                     x.rank() - 1);
}

}  // namespace fh
