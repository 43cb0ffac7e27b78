// Dynamic quantization of arguments that have been checked.
#pragma once

#include "ops/quantize/dynamic.h"

namespace fh {

PlanPointer make_dynamic_row_plan(const DynamicQuantArguments& arguments);
PlanPointer make_dynamic_column_plan(DynamicQuantArguments arguments);

}  // namespace fh
