#include "ops/quantize/dequantize.h"

#include "ops/common/no_work.h"
#include "ops/quantize/dequantize_run.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr TypeSet kValueTypes = {ACL_INT4,    kFp4Types, ACL_INT8,  ACL_UINT8, kByteFloats,
                                 ACL_FLOAT16, ACL_BF16,  ACL_INT32, ACL_FLOAT};

// How `packed` holds values of `type`. A carrier's words run along the axis that has stride 1,
// which is also the one that is longer in `out`.
Reading checked_reading(const Tensor& packed, aclDataType type, const Tensor& out) {
  if (is_nibble(type)) {
    require_dtype(packed, {type, ACL_INT8, ACL_UINT8, type == ACL_INT4 ? ACL_INT32 : ACL_FLOAT},
                  "to hold these values");
  } else {
    require_dtype(packed, {type}, "to hold these values");
  }
  const int64_t per_element = packed.bits() / bits_of(type);
  const bool transposed = per_element == 1
                              ? is_stored_transposed(packed)
                              : out.rank() == packed.rank() && out.size(-2) != packed.size(-2) &&
                                    packed.stride(-2) == 1;
  Shape shape = packed.shape;
  shape[packed.rank() - (transposed ? 2 : 1)] *= per_element;
  require_nd(out);
  require_shape(out, {shape}, "(one element for each value)");
  return {type, transposed};
}

PlanPointer plan_job(const Tensor& packed, Reading reading, const Tensor& out,
                     std::vector<BlockScales> scales) {
  DecodeJob job{matrix_of(packed, reading), matrix_of(out, {out.dtype, reading.transposed}),
                std::move(scales), out.has_disjoint_rows()};
  if (out.count() == 0) return std::make_shared<NoWork>();
  return make_decode_plan(std::move(job));
}

}  // namespace

PlanPointer plan_unpack(const Tensor& packed, aclDataType value_type, const Tensor& out) {
  require_rank(packed, 2, kMaxRank);
  require_rank(out, packed.rank(), packed.rank());
  require_dtype(out,
                {ACL_FLOAT, ACL_FLOAT16, ACL_BF16, ACL_INT32, ACL_INT8, ACL_UINT8, kByteFloats});
  const Tensor values = with_view_in_values(packed, out.size(-1));
  return plan_job(values,
                  checked_reading(values, checked_dtype("valueType", value_type, kValueTypes), out),
                  out, {});
}

PlanPointer plan_dequantize(const DequantizeArguments& arguments) {
  auto [codes, level0, exponents, given_axis, block_size, out] = arguments;
  if (level0) require_dtype(codes, {ACL_FLOAT4_E2M1, ACL_INT8, ACL_UINT8});
  require_dtype(codes, {kFp4Types, kFp8Types, ACL_INT8, ACL_UINT8});
  require_rank(codes, codes.is_nz() ? 2 : 1, kMaxRank - 1);
  require_rank(out, codes.rank(), codes.rank());
  require_dtype(out, {ACL_FLOAT, ACL_FLOAT16, ACL_BF16});
  int64_t axis = checked_axis("axis", given_axis, codes);
  require_mx_block_size(block_size);
  const aclDataType type =
      codes.dtype == ACL_INT8 || codes.dtype == ACL_UINT8 ? ACL_FLOAT4_E2M1 : codes.dtype;
  const bool vector = codes.rank() == 1;
  if (vector)
    require_shape(out, {{codes.size(0) * codes.bits() / bits_of(type)}},
                  "(one element for each value)");
  Reading reading = vector ? Reading{type} : checked_reading(codes, type, out);
  require_plain(exponents, {ACL_FLOAT8_E8M0}, {mx_scale_shape(out.shape, axis, block_size)},
                "(out's, with the axis counting pairs of blocks, and then 2)");
  if (level0)
    require_plain(*level0, {ACL_FLOAT},
                  {joined(without_last(out.shape), {ceil_div(out.size(-1), kLevel0Size)})},
                  "([..., ceil(K/512)]; view a weight's [G, N] as [N, G])");

  // Bring the quantized axis among the last two of a matrix.
  const int64_t rank = codes.rank();
  if (axis < rank - 2) {
    require(!codes.is_nz() && (codes.dtype == type || !reading.transposed),
            "axis is {}; for tiled or transposed packed codes it must be one of the last two",
            given_axis);
    for (Tensor* tensor : {&codes, &exponents, &out})
      *tensor = tensor->with_axes_swapped(axis, rank - 2);
    axis = rank - 2;
    reading.transposed = false;
  }
  if (vector) {
    for (Tensor* tensor : {&codes, &exponents, &out}) *tensor = tensor->with_leading_axis();
    if (level0) level0 = level0->with_leading_axis();
  }
  const bool last = axis == rank - 1, along_rows = last == reading.transposed;
  std::vector<BlockScales> scales{{ScaleTable::of_pairs(exponents, last), block_size, along_rows}};
  if (level0) scales.push_back({ScaleTable::of_groups(*level0, true), kLevel0Size, along_rows});
  return plan_job(codes, reading, out, std::move(scales));
}

}  // namespace fh
