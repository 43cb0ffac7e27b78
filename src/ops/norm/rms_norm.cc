#include "ops/norm/rms_norm.h"

#include <cmath>

#include "ops/common/code_rows.h"
#include "ops/common/elements.h"
#include "tensor/rules.h"

namespace fh {
namespace {

// With `row_scales` it is dynamic, and `scale` smooths.
struct NormBranch {
  Tensor y;
  OptionalTensor scale, offset, row_scales;
};

// Each row of these is all that gamma spans.
struct NormJob {
  Tensor x1;
  OptionalTensor x2;
  Tensor gamma;
  double epsilon;
  OptionalTensor beta, normalized, rstd, sum;
  std::vector<NormBranch> branches;
  bool divides = false;
};

class NormPlan final : public Plan {
 public:
  explicit NormPlan(const NormJob& job)
      : width_(job.gamma.size(-1)),
        epsilon_(static_cast<float>(job.epsilon)),
        divides_(job.divides),
        x1_(job.x1, scratch_),
        x2_(job.x2, scratch_),
        sum_(job.sum, scratch_),
        normalized_(job.normalized, scratch_),
        gamma_(job.gamma, scratch_),
        beta_(job.beta, scratch_),
        rstd_(job.rstd),
        floats_(scratch_.reserve(2 * round_up(width_ * 4, kCacheLine))) {
    bool disjoint = are_disjoint(job.normalized, job.rstd, job.sum);
    for (const NormBranch& each : job.branches) {
      disjoint = disjoint && are_disjoint(each.y, each.row_scales);
      branches_.push_back({{each.y, scratch_},
                           {each.scale, scratch_},
                           {each.offset, scratch_},
                           Elements(each.row_scales)});
    }
    threads_ = disjoint ? threads_for(static_cast<double>(job.x1.count()) / 2) : 1;
  }

  const char* method() const override { return "rms-norm"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    parallel_ranges(threads_, x1_.rows().count(), [&](int64_t begin, int64_t end, int thread) {
      run_rows(memory, scratch_.share(workspace, thread), begin, end);
    });
  }

 private:
  struct Branch {
    CodeRows y;
    FloatRows scale, offset;
    Elements row_scales;
  };

  void run_rows(const Addresses& memory, uint8_t* share, int64_t begin, int64_t end) const {
    auto *values = reinterpret_cast<float*>(share + floats_),
         *results = values + round_up(width_, kCacheLine / 4);
    const auto table = [&](const FloatRows& rows) { return rows.read(kernels_, memory, 0, share); };
    const float *gamma = table(gamma_), *beta = table(beta_);
    std::array<const float*, 2> scales{}, offsets{};
    for (size_t i = 0; i < branches_.size(); ++i) {
      scales[i] = table(branches_[i].scale);
      offsets[i] = table(branches_[i].offset);
    }
    for (int64_t row = begin; row < end; ++row) {
      const float rstd =
          1 / std::sqrt(load(memory, share, row, values) / static_cast<float>(width_) + epsilon_);
      if (rstd_) rstd_.set(memory, row, rstd);
      Affine norm{.type = ACL_FLOAT, .x = values, .factor = rstd, .scales = gamma};
      if (!x2_.rows() && x1_.rows().is_dense() && row + 1 < end)
        norm.upcoming = x1_.read(memory, row + 1, share);
      if (normalized_.rows()) {
        normalized_.stream(memory, row, share, [&](Target out) {
          kernels_.narrowing_affine(norm, width_, normalized_.rows().dtype(), out);
        });
      }
      norm.offsets = beta;
      for (size_t i = 0; i < branches_.size(); ++i) {
        const Branch& branch = branches_[i];
        Affine how = norm;
        how.last_scales = scales[i];
        how.last_offsets = offsets[i];
        how.divides = divides_;
        if (!branch.row_scales && branch.y.type() == ACL_INT8) {
          branch.y.codes().stream(memory, row, share, [&](Target out) {
            kernels_.narrowing_affine(how, width_, ACL_INT8, out);
          });
          continue;
        }
        const float peak = kernels_.affine(how, width_, results);
        if (branch.row_scales) {
          branch.row_scales.set(
              memory, row,
              branch.y.write_for_peak(kernels_, memory, row, share, results, width_, peak));
        } else {
          branch.y.write(kernels_, memory, row, share, results, width_, {branch.y.type()});
        }
      }
    }
  }

  // Returns the sum of the squares. Only the norm that gives floats takes the residual as stored.
  float load(const Addresses& memory, uint8_t* share, int64_t row, float* values) const {
    Residual residual{x1_.rows().dtype(),
                      x1_.read(memory, row, share),
                      x2_.read(memory, row, share),
                      {},
                      branches_.empty()};
    if (!sum_.rows()) return kernels_.sum_squares(residual, width_, values);
    float squares = 0;
    sum_.stream(memory, row, share, [&](Target sum) {
      residual.sum = sum;
      squares = kernels_.sum_squares(residual, width_, values);
    });
    return squares;
  }

  int64_t width_;
  float epsilon_;
  bool divides_;
  DenseRows x1_, x2_, sum_, normalized_;
  FloatRows gamma_, beta_;
  Elements rstd_;
  int64_t floats_;
  std::vector<Branch> branches_;
};

// Checks what all the norms share, and makes one axis of those that gamma spans.
class NormShapes {
 public:
  NormShapes(const Tensor& x, const Tensor& gamma) : x_(x), gamma_(gamma) {
    require_dtype(x, kFloatTypes);
    require_nd(x);
    require_rank(x, 1, kMaxRank);
    require_rank(gamma, 1, x.rank());
    require_shape(gamma, {Shape(x.shape.end() - gamma.rank(), x.shape.end())}, "(x's last axes)");
    require_not_empty(gamma);
  }

  Shape rows() const { return without_last(x_.shape, gamma_.rank()); }

  Tensor flat(const Tensor& tensor) const {
    const OptionalTensor merged =
        with_axes_merged(tensor, tensor.rank() - gamma_.rank(), tensor.rank());
    if (!merged)
      lack("{} with strides {}, which gamma's axes do not cross evenly,", tensor.name,
           tensor.strides);
    return *merged;
  }

  OptionalTensor like_x(const OptionalTensor& tensor) const {
    if (!tensor) return {};
    require_plain(*tensor, {x_.dtype}, {x_.shape}, "like the input");
    return flat(*tensor);
  }

  OptionalTensor like_gamma(const OptionalTensor& tensor, const TypeSet& types) const {
    if (!tensor) return {};
    require_plain(*tensor, types, {gamma_.shape}, "like gamma");
    return flat(*tensor);
  }

  Tensor codes(const OptionalTensor& y, const char* name) const {
    if (!y)
      fail(ACLNN_ERR_PARAM_NULLPTR, "{} is null; it is required for a branch that runs", name);
    require_codes_of(*y, x_);
    return flat(*y);
  }

  NormJob job(const OptionalTensor& x2, double epsilon, const OptionalTensor& sum,
              const TypeSet& gamma_types) const {
    return {.x1 = flat(x_),
            .x2 = like_x(x2),
            .gamma = like_gamma(gamma_, gamma_types).value(),
            .epsilon = epsilon,
            .sum = like_x(sum)};
  }

 private:
  const Tensor &x_, &gamma_;
};

}  // namespace

PlanPointer plan_rms_norm(const RmsNormArguments& arguments) {
  const auto& [x1, x2, gamma, epsilon, y, rstd, sum] = arguments;
  const NormShapes shapes(x1, gamma);
  NormJob job = shapes.job(x2, epsilon, sum, x2 ? TypeSet(x1.dtype) : TypeSet(x1.dtype, ACL_FLOAT));
  job.normalized = shapes.like_x(y);
  // ggml gives one value for each row in a shape of its own.
  if (rstd && rstd->count() != product(shapes.rows()))
    require_shape(*rstd, {joined(shapes.rows(), Shape(gamma.rank(), 1))},
                  "(x's, with 1 on gamma's axes)");
  if (rstd) require_plain(*rstd, {ACL_FLOAT}, {rstd->shape});
  job.rstd = rstd;
  return std::make_shared<NormPlan>(job);
}

PlanPointer plan_rms_norm_quant(const RmsNormQuantArguments& arguments) {
  const auto& [x, gamma, beta, scale, offset, epsilon, y] = arguments;
  require_rank(x, 1, kMaxRank);
  const int64_t width = x.size(-1);
  const auto as_row = [&](Tensor table, const TypeSet& types, int64_t length) {
    require_plain(table, types, {{length}, {1, length}});
    table.strides = {length == 1 ? 0 : table.stride(-1)};
    table.shape = {width};
    return table;
  };
  const Tensor row_of_gamma = as_row(gamma, {x.dtype}, width);
  const NormShapes shapes(x, row_of_gamma);
  NormJob job = shapes.job({}, epsilon, {}, {x.dtype});
  job.beta = as_row(beta, {x.dtype}, width);
  job.branches = {{shapes.codes(y, "y"), as_row(scale, kFloatTypes, 1),
                   as_row(offset, {ACL_INT8, ACL_INT32, kFloatTypes}, 1)}};
  return std::make_shared<NormPlan>(job);
}

PlanPointer plan_add_rms_norm_quant(const AddRmsNormQuantArguments& arguments) {
  const Tensor& x = arguments.x1;
  require(arguments.axis == -1, "axis is {}; it must be -1", arguments.axis);
  const NormShapes shapes(x, arguments.gamma);
  NormJob job = shapes.job(arguments.x2, arguments.epsilon, arguments.sum, {x.dtype});
  job.beta = shapes.like_gamma(arguments.beta, {x.dtype});
  job.normalized = shapes.like_x(arguments.normalized);
  job.divides = arguments.divides;
  const auto add_branch = [&](const Tensor& y, const OptionalTensor& scale,
                              const OptionalTensor& offset) {
    job.branches.push_back({y, shapes.like_gamma(scale, kFloatTypes),
                            shapes.like_gamma(offset, {ACL_INT32, kFloatTypes})});
  };
  add_branch(shapes.codes(arguments.first_y, "y1Out"), arguments.first_scale,
             arguments.first_offset);
  if (arguments.second_scale) {
    add_branch(shapes.codes(arguments.second_y, "y2Out"), arguments.second_scale,
               arguments.second_offset);
  } else {
    require_absent(arguments.second_offset, "when scales2Optional is null");
  }
  return std::make_shared<NormPlan>(job);
}

PlanPointer plan_add_rms_norm_dynamic_quant(const AddRmsNormDynamicArguments& arguments) {
  const Tensor& x = arguments.x1;
  require_dtype(x, kHalfTypes);
  require_rank(x, 2, kMaxRank);
  require_rank(arguments.gamma, 1, 1);
  const NormShapes shapes(x, arguments.gamma);
  NormJob job = shapes.job(arguments.x2, arguments.epsilon, arguments.sum, {x.dtype});
  job.beta = shapes.like_gamma(arguments.beta, {x.dtype});
  std::vector<bool> mask = arguments.mask;
  if (mask.empty()) mask = {true, arguments.first_smoothing && arguments.second_smoothing};
  require(mask.size() == 2 && (mask[0] || mask[1]),
          "outputMaskOptional has {} entries; it must have two, and a true one", mask.size());
  const auto add_branch = [&](bool runs, const char* name, const OptionalTensor& y,
                              const OptionalTensor& smoothing, const OptionalTensor& scale) {
    if (!runs) return require_absent(smoothing, "for a branch that does not run");
    if (!scale)
      fail(ACLNN_ERR_PARAM_NULLPTR,
           "the scale of {} is null; it is required for a branch that runs", name);
    require_plain(*scale, {ACL_FLOAT}, {shapes.rows()}, "(x's, without the last axis)");
    job.branches.push_back(
        {shapes.codes(y, name), shapes.like_gamma(smoothing, {x.dtype}), {}, scale});
  };
  add_branch(mask[0], "y1Out", arguments.first_y, arguments.first_smoothing, arguments.first_scale);
  add_branch(mask[1], "y2Out", arguments.second_y, arguments.second_smoothing,
             arguments.second_scale);
  return std::make_shared<NormPlan>(job);
}

}  // namespace fh
