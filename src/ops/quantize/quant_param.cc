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
      : scale_(Rows::of_elements(arguments.scale)),
        offset_(Rows::of_elements(arguments.offset)),
        out_(Rows::of_elements(arguments.out)),
        rounds_(arguments.round_mode == 1) {}

  const char* method() const override { return "scalar"; }

  void run(const Addresses& memory, uint8_t* /*workspace*/) const override {
    const auto value = [&](const Rows& table, int64_t i) {
      return table ? load_unaligned<float>(table.row(memory, i % table.count()).address()) : 0;
    };
    for (int64_t i = 0; i < out_.count(); ++i) {
      require(std::isfinite(value(scale_, i)),
              "scale has {} at element {}; every value must be finite", value(scale_, i), i);
      require(std::isfinite(value(offset_, i)),
              "offset has {} at element {}; every value must be finite", value(offset_, i), i);
    }
    for (int64_t i = 0; i < out_.count(); ++i)
      store_unaligned(out_.row(memory, i).address(),
                      QuantParam{value(scale_, i), value(offset_, i)}.encode(rounds_));
  }

 private:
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
