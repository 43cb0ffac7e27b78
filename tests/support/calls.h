// Each operator's arguments as a record. The defaults make a small valid call.
#pragma once

#include "support/harness.h"

namespace support {

struct SwigluCall {
  Placed x{ACL_INT32, {4, 8}}, weight_scale{ACL_FLOAT, {2, 8}}, activation_scale{ACL_FLOAT, {4}};
  Placed bias, quant_scale, quant_offset, group_index = Data(ACL_INT64, {2}, {1, 3});
  bool activate_left = true;
  char* quant_mode = text("dynamic");
  int64_t dst_type = ACL_INT8;
  char* round_mode = nullptr;
  int64_t axis = -1, mode = 0;
  double limit = 7, alpha = 1.702, glu_bias = 1;
  Placed y{ACL_INT8, {4, 4}}, scale{ACL_FLOAT, {4}};
  bool own_entry = false, first_version = false;

  static SwigluCall of(const reference::Swiglu& op, Rounding rounding, Random& random) {
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const Shape y = op.y_shape();
    return {place(op.x),
            place(op.weight_scale),
            place(op.activation_scale),
            place(op.bias),
            place(op.quant_scale),
            place(op.quant_offset),
            place(op.group_index),
            op.activate_left,
            text(op.dynamic ? "dynamic" : "static"),
            op.type,
            text(rounding),
            op.axis,
            op.mode,
            op.limit,
            op.alpha,
            op.glu_bias,
            place(random.any_codes(op.type, y)),
            place(random.any_codes(ACL_FLOAT, {y.begin(), y.end() - 1})),
            op.mode == 2};
  }

  Outcome run() const {
    if (first_version)
      return call(FOOTHILL_OP(aclnnDequantSwigluQuant), x, weight_scale, activation_scale, bias,
                  quant_scale, quant_offset, group_index, activate_left, quant_mode, y, scale);
    return call(own_entry ? foothillDequantSwigluQuantGetWorkspaceSize
                          : aclnnDequantSwigluQuantV2GetWorkspaceSize,
                own_entry ? foothillDequantSwigluQuant : aclnnDequantSwigluQuantV2, x, weight_scale,
                activation_scale, bias, quant_scale, quant_offset, group_index, activate_left,
                quant_mode, dst_type, round_mode, axis, mode, limit, alpha, glu_bias, y, scale);
  }
  bool wrote_nothing() const { return y.is_untouched() && scale.is_untouched(); }
};

struct PackCall {
  Placed weight = Data(ACL_INT32, {3, 16}, {1, 2, 3}), packed{ACL_INT4, {3, 16}};

  Outcome run() const { return call(FOOTHILL_OP(aclnnConvertWeightToINT4Pack), weight, packed); }
  bool wrote_nothing() const { return packed.is_untouched(); }
};

struct DualLevelCall {
  Placed x1{ACL_FLOAT4_E2M1, {2, 96}}, x2 = Placed::nz(Data(ACL_INT8, {3, 48}), 32);
  Placed x1_level0{ACL_FLOAT, {2, 1}}, x2_level0{ACL_FLOAT, {1, 3}};
  Placed x1_level1{ACL_FLOAT8_E8M0, {2, 2, 2}}, x2_level1{ACL_FLOAT8_E8M0, {3, 2, 2}};
  Placed bias = Data(ACL_FLOAT, {3}, {1}), out{ACL_FLOAT16, {2, 3}};
  bool transpose_x1 = false, transpose_x2 = true;
  int64_t level0_size = 512, level1_size = 32;

  Outcome run() const {
    return call(FOOTHILL_OP(aclnnDualLevelQuantMatmulWeightNz), x1, x2, x1_level0, x2_level0,
                x1_level1, x2_level1, bias, transpose_x1, transpose_x2, level0_size, level1_size,
                out);
  }
  bool wrote_nothing() const { return out.is_untouched(); }
};

struct WeightQuantCall {
  Placed x = Data(ACL_FLOAT16, {2, 64}, {1}), weight = Data(ACL_INT4, {64, 16}, {1}),
         scale = Data(ACL_FLOAT16, {2, 16}, {1});
  Placed offset, quant_scale, quant_offset, bias;
  int group_size = 32;
  Placed y{ACL_FLOAT16, {2, 16}};
  enum Entry { kV2, kV3, kNz } entry = kV2;
  int inner_precise = 0;

  Outcome run() const {
    if (entry == kV3)
      return call(FOOTHILL_OP(aclnnWeightQuantBatchMatmulV3), x, weight, scale, offset, quant_scale,
                  quant_offset, bias, group_size, inner_precise, y);
    if (entry == kNz)
      return call(FOOTHILL_OP(aclnnWeightQuantBatchMatmulNz), x, weight, scale, offset, quant_scale,
                  quant_offset, bias, group_size, y);
    return call(FOOTHILL_OP(aclnnWeightQuantBatchMatmulV2), x, weight, scale, offset, quant_scale,
                quant_offset, bias, group_size, y);
  }
  bool wrote_nothing() const { return y.is_untouched(); }
};

struct MxQuantCall {
  Placed x = Data(ACL_BF16, {2, 96}, {1});
  int64_t axis = -1;
  char* round_mode = nullptr;
  int64_t dst_type = ACL_FLOAT4_E2M1, block_size = 32, algorithm = 0;
  double type_max = 0, low_bound = 0;
  Placed y{ACL_FLOAT4_E2M1, {2, 96}}, scale{ACL_FLOAT8_E8M0, {2, 2, 2}};

  // Uses the oldest version that has the options.
  Outcome run() const {
    if (low_bound != 0)
      return call(FOOTHILL_OP(aclnnDynamicMxQuantV3), x, axis, round_mode, dst_type, block_size,
                  algorithm, type_max, low_bound, y, scale);
    if (type_max != 0)
      return call(FOOTHILL_OP(aclnnDynamicMxQuantV2), x, axis, round_mode, dst_type, block_size,
                  algorithm, type_max, y, scale);
    return call(FOOTHILL_OP(aclnnDynamicMxQuant), x, axis, round_mode, dst_type, block_size,
                algorithm, y, scale);
  }
  bool wrote_nothing() const { return y.is_untouched() && scale.is_untouched(); }
};

struct DualLevelQuantCall {
  Placed x = Data(ACL_BF16, {2, 96}, {1}), smoothing;
  Placed y{ACL_FLOAT4_E2M1, {2, 96}}, level0{ACL_FLOAT, {2, 1}}, level1{ACL_FLOAT8_E8M0, {2, 2, 2}};
  char* round_mode = nullptr;
  int64_t level0_size = 512, level1_size = 32;

  static DualLevelQuantCall of(const Data& x) {
    const int64_t m = x.size(0), k = x.size(1);
    return {x,
            {},
            {ACL_FLOAT4_E2M1, x.shape},
            {ACL_FLOAT, {m, (k + 511) / 512}},
            {ACL_FLOAT8_E8M0, {m, (k + 63) / 64, 2}}};
  }
  Outcome run() const {
    return call(FOOTHILL_OP(aclnnDynamicDualLevelMxQuant), x, smoothing, round_mode, level0_size,
                level1_size, y, level0, level1);
  }
  bool wrote_nothing() const {
    return y.is_untouched() && level0.is_untouched() && level1.is_untouched();
  }
};

struct DynamicQuantCall {
  Placed x = Data(ACL_FLOAT16, {3, 8}, {1}), smoothing = Data(ACL_FLOAT16, {2, 8}, {1}),
         group_index = Data(ACL_INT32, {2}, {1, 3});
  int64_t dst_type = ACL_INT8;
  Placed y{ACL_INT8, {3, 8}}, scale{ACL_FLOAT, {3}}, offset;

  Outcome run() const {
    return call(FOOTHILL_OP(aclnnDynamicQuantV2), x, smoothing, group_index, dst_type, y, scale,
                offset);
  }
  bool wrote_nothing() const {
    return y.is_untouched() && scale.is_untouched() && offset.is_untouched();
  }
};

struct QuantMatmulCall {
  Placed x1 = Data(ACL_INT8, {2, 40}, {1}), x2 = Data(ACL_INT8, {40, 6}, {1});
  Placed x1_scale = Data(ACL_FLOAT, {2}, {1}), x2_scale = Data(ACL_FLOAT, {6}, {1}), bias,
         out{ACL_BF16, {2, 6}};
  Placed y_scale, x1_offset, x2_offset, y_offset;
  bool transpose_x1 = false, transpose_x2 = false;
  int64_t group_size = 0;
  enum Entry { kV3, kV4, kV5, kNz } entry = kV5;

  Outcome run() const {
    if (entry == kV3)
      return call(FOOTHILL_OP(aclnnQuantMatmulV3), x1, x2, x2_scale, x2_offset, bias, transpose_x1,
                  transpose_x2, out);
    if (entry == kV4)
      return call(FOOTHILL_OP(aclnnQuantMatmulV4), x1, x2, x2_scale, x2_offset, x1_scale, bias,
                  transpose_x1, transpose_x2, out);
    return call(entry == kV5 ? aclnnQuantMatmulV5GetWorkspaceSize
                             : aclnnQuantMatmulWeightNzGetWorkspaceSize,
                entry == kV5 ? aclnnQuantMatmulV5 : aclnnQuantMatmulWeightNz, x1, x2, x1_scale,
                x2_scale, y_scale, x1_offset, x2_offset, y_offset, bias, transpose_x1, transpose_x2,
                group_size, out);
  }
  bool wrote_nothing() const { return out.is_untouched(); }
};

inline Data cast_to(aclDataType type, const Data& data) {
  const Placed out(type, data.shape);
  EXPECT_TRUE(succeeded(call(FOOTHILL_OP(aclnnCast), Placed(data), type, out)));
  return out.read();
}

}  // namespace support
