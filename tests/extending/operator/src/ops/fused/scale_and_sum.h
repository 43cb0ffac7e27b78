#pragma once

#include "runtime/plan.h"
#include "tensor/rows.h"
#include "tensor/rules.h"

namespace fh {

struct ScaleAndSumArguments {
  TensorList x;
  Shape factors;
  double shift;
  Tensor total;
  TensorList out;
};

class ScaleAndSumPlan final : public Plan {
 public:
  explicit ScaleAndSumPlan(const ScaleAndSumArguments& arguments)
      : factors_(arguments.factors),
        shift_(static_cast<float>(arguments.shift)),
        total_(Rows::of_elements(arguments.total)) {
    for (const Tensor& x : arguments.x) x_.push_back(Rows::of_elements(x));
    for (const Tensor& out : arguments.out) out_.push_back(Rows::of_elements(out));
  }

  const char* method() const override { return "scalar"; }

  void run(const Addresses& memory, uint8_t* /*workspace*/) const override {
    for (size_t member = 0; member < x_.size(); ++member) {
      for (int64_t i = 0; i < total_.count(); ++i) {
        const auto x = load_unaligned<float>(x_[member].row(memory, i).address());
        const float scaled = x * static_cast<float>(factors_[member]) + shift_;
        uint8_t* total = total_.row(memory, i).address();
        store_unaligned(total, load_unaligned<float>(total) + scaled);
        if (!out_.empty()) store_unaligned(out_[member].row(memory, i).address(), scaled);
      }
    }
  }

 private:
  Shape factors_;
  float shift_;
  Rows total_;
  std::vector<Rows> x_, out_;
};

inline PlanPointer plan_scale_and_sum(const ScaleAndSumArguments& arguments) {
  const auto& [x, factors, shift, total, out] = arguments;
  require(factors.size() == x.size(), "factors has {} entries; it must have {}, like x",
          factors.size(), x.size());
  require(out.empty() || out.size() == x.size(),
          "outOptional has {} tensors; it must have {}, like x", out.size(), x.size());
  require_plain(total, {ACL_FLOAT}, {total.shape});
  for (const TensorList* list : {&x, &out}) {
    for (const Tensor& each : *list)
      require_plain(each, {ACL_FLOAT}, {total.shape}, "like totalRef");
  }
  return std::make_shared<ScaleAndSumPlan>(arguments);
}

}  // namespace fh
