// foothillEncode and foothillDecode: values to codes and back, one code to a byte.
#pragma once

#include "runtime/plan.h"

namespace fh {

PlanPointer plan_encode(const Tensor& x, aclDataType type, const char* round_mode, bool saturate,
                        const Tensor& codes);
PlanPointer plan_decode(const Tensor& codes, aclDataType type, const Tensor& out);

}  // namespace fh
