#include "ops/layout/int4_pack.h"

#include "ops/layout/retile.h"
#include "tensor/rules.h"

namespace fh {

PlanPointer plan_int4_pack(const Tensor& weight, const Tensor& packed) {
  require_dtype(weight, {ACL_INT32, ACL_FLOAT});
  require_rank(weight, 2, 3);
  require_not_empty(weight);
  const aclDataType type = weight.dtype == ACL_INT32 ? ACL_INT4 : ACL_FLOAT4_E2M1;
  require_dtype(packed, {type, weight.dtype},
                weight.dtype == ACL_INT32 ? "when weight is INT32" : "when weight is FLOAT");
  require_rank(packed, weight.rank(), weight.rank());

  const bool carrier = packed.dtype == weight.dtype;
  require_last_axis_multiple(
      weight, carrier ? 8 : 2,
      carrier ? "to fill the words of weightInt4Pack" : "to fill the bytes of weightInt4Pack");
  const Tensor target = with_view_in_values(packed, weight.size(-1));
  if (carrier) {
    require_shape(target, {joined(without_last(weight.shape), {weight.size(-1) / 8})},
                  "(weight's, with the last axis divided by 8)");
  } else {
    require_shape(target, {weight.shape}, "like weight");
  }
  return plan_retile(matrix_of(weight), matrix_of(target, {type}), target.has_disjoint_rows());
}

}  // namespace fh
