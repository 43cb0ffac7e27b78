// Calls through the public API, both phases, on data like a model's.
#pragma once

#include <string>

#include "foothill/foothill.hpp"
#include "timing.h"

namespace bench {

// The same bytes, or the same number of multiply-adds, with nothing else to do.
struct Limit {
  Job run;
  std::string name;
  double work;  // In bytes or operations.
};

struct Workload {
  Job run;
  // The slower of the two. A tier's name confines the arithmetic to that tier's instructions.
  std::function<Limit(std::string_view tier)> limit;
  // The activations, or their scales where they are codes.
  std::vector<foothill::Tensor> inputs;
};

foothill::Stream& shared_stream();

struct Size {
  int64_t m, n = 4096, k = 4096;
};

// With up to 16 rows a model's weights come from DRAM, so here they rotate through 400 MB.
inline int64_t copies_for(int64_t rows, double weight_bytes) {
  return rows > 16 ? 1
                   : std::min<int64_t>(static_cast<int64_t>((400 << 20) / weight_bytes) + 1, 200);
}

struct WeightForm {
  aclDataType type = ACL_INT4;
  int64_t tile_width = 64;  // 0: ND.
  bool transposed = false;
  int group_size = 128;
  aclDataType x_type = ACL_BF16;
  bool offsets = false;
};

struct SwigluForm {
  aclDataType x_type = ACL_INT32, y_type = ACL_INT8;
  int64_t mode = 0, groups = 0, axis = -1;
  bool dynamic = true, bias = false;
  const char* round_mode = "rint";
};

Workload dual_level_matmul(Size size);
Workload weight_quant_matmul(Size size, WeightForm form);
Workload int8_matmul(Size size, int64_t tile_width, bool transposed);
Workload w4a8_matmul(Size size, int64_t group_size);
Workload mx_matmul(Size size, aclDataType type, int64_t tile_width, bool transposed);
Workload dynamic_quant(aclDataType type, bool asymmetric);
Workload mx_quant(aclDataType type, int64_t axis);
Workload dual_level_quant(bool smoothed);
Workload swiglu(int64_t rows, int64_t columns, SwigluForm form);
Workload pack(aclDataType type, int64_t tile_width);
Workload format_cast(aclDataType type);
Workload cast(aclDataType from, aclDataType to);

enum class ExpertScheme { kW8A8, kW4A8, kW4A16, kMxFp4 };
// One layer of Qwen3-30B-A3B, from the router's logits to the sum for each token.
Workload expert_layer(ExpertScheme scheme, int64_t tokens);

enum class RowOperator {
  kRmsNorm,
  kAddRmsNorm,
  kNormStatic,
  kNormDynamic,
  kQuantize,
  kAntiQuant,
  kSwiglu,
  kSwigluQuant,
  kSort,
  kSortQuant,
  kCombine,
  kRotary,
  kCacheWrite
};
Workload row_operator(RowOperator which);

}  // namespace bench
