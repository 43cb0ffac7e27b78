#include "ops/quantize/quant_param.h"

#include <cmath>

#include "tensor/rows.h"
#include "tensor/rules.h"

namespace fh {
namespace {

// A layer has one word for each channel, too few to repay vectors or threads.
class QuantParamPlan final : public Plan {
 public:
  explicit QuantParamPlan(const QuantParamArguments& arguments)
      : scale_(arguments.scale),
        offset_(arguments.offset),
        out_(arguments.out),
        rounds_(arguments.round_mode == 1) {}

  const char* method() const override { return "scalar"; }

  void run(const Addresses& memory, uint8_t* /*workspace*/) const override {
    for (int64_t row = 0; row < out_.count(); ++row) {
      require_finite("scale", line_of(scale_, memory, row), row);
      if (offset_) require_finite("offset", line_of(offset_, memory, row), row);
    }
    for (int64_t row = 0; row < out_.count(); ++row) {
      const Run scale = line_of(scale_, memory, row), out = out_.row(memory, row);
      const Run offset = offset_ ? line_of(offset_, memory, row) : Run{};
      const bool rounds = rounds_;
      for (int64_t i = 0; i < out.count; ++i) {
        const QuantParam param{value_of(scale, i), offset.count > 0 ? value_of(offset, i) : 0};
        store_unaligned(out.base + (out.first + i * out.stride) * 8, param.encode(rounds));
      }
    }
  }

 private:
  // A single value serves every column.
  static Run line_of(const Rows& table, const Addresses& memory, int64_t row) {
    Run line = table.row(memory, row);
    if (line.count == 1) line.stride = 0;
    return line;
  }
  static float value_of(const Run& line, int64_t i) {
    return load_unaligned<float>(line.base + (line.first + i * line.stride) * 4);
  }
  static void require_finite(const char* name, const Run& line, int64_t row) {
    for (int64_t i = 0; i < line.count; ++i) {
      if (!std::isfinite(value_of(line, i)))
        refuse("{} has {} at element {}; every value must be finite", name, value_of(line, i),
               row * line.count + i);
    }
  }

  Rows scale_, offset_, out_;
  bool rounds_;
};

}  // namespace

PlanPointer plan_trans_quant_param(const QuantParamArguments& arguments) {
  const auto& [scale, offset, round_mode, out] = arguments;
  require(round_mode == 0 || round_mode == 1,
          "roundMode is {}; it must be 0 (cut the scale) or 1 (round it)", round_mode);
  require_dtype(scale, {ACL_FLOAT});
  require_nd(scale);
  require_rank(scale, 1, 2);
  require_not_empty(scale);
  Shape shape = scale.shape;
  if (offset) {
    require_shape(scale, {{scale.size(-1)}, {1, scale.size(-1)}}, "when offset is given");
    require_rank(*offset, 1, 2);
    require_not_empty(*offset);
    const int64_t n = shape.back() = scale.count() == 1 ? offset->size(-1) : scale.count();
    require_plain(*offset, {ACL_FLOAT}, {{1}, {1, 1}, {n}, {1, n}});
  }
  require_plain(out, {ACL_UINT64, ACL_INT64}, {shape}, "like the longer input");
  return std::make_shared<QuantParamPlan>(arguments);
}

}  // namespace fh
