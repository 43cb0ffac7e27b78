#include "ops/matmul/dual_level.h"

#include "ops/common/lacking.h"
#include "ops/matmul/driver/dense.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr int64_t kTileWidth = 64;

// x2 as [N, K] codes, from any of the ways that callers describe it.
Matrix checked_tiles(Tensor x2, int64_t k, const Tensor& out) {
  require_dtype(x2, {ACL_FLOAT4_E2M1, ACL_INT8, ACL_UINT8});
  require(x2.is_nz(),
          "x2 has format {}; it must be FRACTAL_NZ (29). aclnnNpuFormatCast converts its bytes, as "
          "INT8 [N, K/2]",
          x2.format);
  require_not_empty(x2);
  const int64_t per_element = x2.bits() / 4;
  if (x2.rank() == 4) {  // The view repeats the storage shape, which only bounds N.
    const Shape view{out.size(1), k / per_element};
    require_shape(x2, {nz_storage(view, kTileWidth / per_element)},
                  "as the tiles of [N, K], or the view may be 2-D");
    require(x2.is_dense(), "x2 has shape {} and strides {}; its tiles must be dense", x2.shape,
            x2.strides);
    x2.storage = x2.shape;
    x2.shape = view;
    x2.strides = row_major_strides(view);
  }
  require_rank(x2, 2, 2);
  require_shape(x2, {{x2.size(0), k / per_element}},
                per_element == 1 ? "([N, K], with x1's K)" : "([N, K/2] bytes, with x1's K)");
  Matrix weight = matrix_of(x2, {ACL_FLOAT4_E2M1});
  require(weight.strip_width == kTileWidth,
          "x2 has tiles {} values wide (storage shape {}); they must be 64 values, 32 bytes, wide: "
          "storage shape {}",
          weight.strip_width, x2.storage, nz_storage(x2.shape, kTileWidth / per_element));
  weight.transposed = true;
  return weight;
}

}  // namespace

PlanPointer plan_dual_level_matmul(const DualLevelArguments& arguments) {
  const auto& [x1, x2, x1_level0, x2_level0, x1_level1, x2_level1, bias, transpose_x1, transpose_x2,
               level0_size, level1_size, out] = arguments;
  require(!transpose_x1, "transposeX1 is true; it must be false, with x1 as [M, K]");
  require(transpose_x2, "transposeX2 is false; it must be true, with x2 as [N, K]");
  require(level0_size == kLevel0Size, "level0GroupSize is {}; it must be {}", level0_size,
          kLevel0Size);
  require(level1_size == kBlock, "level1GroupSize is {}; it must be {}", level1_size, kBlock);

  require_dtype(x1, {ACL_FLOAT4_E2M1});
  require_nd(x1);
  require_rank(x1, 2, 2);
  require_not_empty(x1);
  require_last_axis_multiple(x1, 2, "since two values share a byte");
  require(x1.offset % 2 == 0, "x1 has offset {}; it counts 4-bit values and must be even",
          x1.offset);
  require_rank(out, 2, 2);

  if (x2.is_nz() && x2.rank() == 2 && !x2.is_dense())
    return lacking("an x2 of shape {} with strides {}, which are not dense,", x2.shape, x2.strides);
  if (x2_level0.dtype == ACL_FLOAT8_E8M0 && x1_level1.dtype == ACL_FLOAT) {
    refuse(
        "x2Level0Scale has dtype FLOAT8_E8M0 and x1Level1Scale FLOAT, so the two look swapped; "
        "both level-0 scales, which must be FLOAT, come before the level-1 scales");
  }

  MatmulProblem problem;
  problem.x = matrix_of(x1);
  problem.weight = checked_tiles(x2, x1.size(1), out);
  const int64_t m = x1.size(0), n = problem.weight.rows, k = x1.size(1);
  const int64_t groups = ceil_div(k, kLevel0Size), pairs = ceil_div(k, 2 * kBlock);
  require_plain(x1_level0, {ACL_FLOAT}, {{m, groups}}, "([M, ceil(K/512)])");
  require_plain(x2_level0, {ACL_FLOAT}, {{groups, n}}, "([ceil(K/512), N])");
  require_plain(x1_level1, {ACL_FLOAT8_E8M0}, {{m, pairs, 2}}, "([M, ceil(K/64), 2])");
  require_plain(x2_level1, {ACL_FLOAT8_E8M0}, {{n, pairs, 2}}, "([N, ceil(K/64), 2])");
  if (bias) require_plain(*bias, {ACL_FLOAT}, {{n}}, "([N])");
  require_plain(out, {ACL_FLOAT16, ACL_BF16}, {{m, n}}, "([M, N])");

  problem.out = matrix_of(out);
  problem.out_rows_are_disjoint = out.has_disjoint_rows();
  problem.group_size = kBlock;
  problem.scales = ScaleTable::of_pairs(x2_level1, true);
  problem.x_exponents = ScaleTable::of_pairs(x1_level1, true);
  problem.outer_scales = ScaleTable::of_groups(x2_level0);
  problem.x_outer_scales = ScaleTable::of_groups(x1_level0, true);
  problem.bias = ScaleTable::of_columns(bias, n);
  return plan_matmul(std::move(problem));
}

}  // namespace fh
