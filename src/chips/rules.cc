#include "chips/rules.h"
#include "tensor/rules.h"

namespace fh {

ChipRule dtypes(unsigned chips, const char* argument, const TypeSet& types) {
  return on_tensor(chips, argument, "be " + choices(types),
                   [types](const Facts&, const Tensor& x) { return types.contains(x.dtype); });
}

ChipRule rank(unsigned chips, const char* argument, int64_t axes) {
  return on_tensor(chips, argument, fmt::format("have rank {}", axes),
                   [axes](const Facts&, const Tensor& tensor) { return tensor.rank() == axes; });
}

// Callers may have held the value in a float.
ChipRule equals(unsigned chips, const char* argument, double value) {
  return {chips, argument, fmt::format("be {}", value), [=](const Facts& call, const Tensor*) {
            return static_cast<float>(call.option(argument)) == static_cast<float>(value);
          }};
}

ChipRule at_most(unsigned chips, const char* argument, double limit) {
  return {chips, argument, fmt::format("be at most {}", limit),
          [=](const Facts& call, const Tensor*) { return call.option(argument) <= limit; }};
}

ChipRule contiguous(unsigned chips, const char* argument) {
  return on_tensor(chips, argument, "be contiguous",
                   [](const Facts&, const Tensor& tensor) { return tensor.is_dense(); });
}

ChipRule contiguous_or_transposed(unsigned chips) {
  return on_tensor(chips, kEveryTensor, "be contiguous, or the transpose of a contiguous tensor",
                   [](const Facts&, const Tensor& tensor) {
                     const int64_t last =
                         tensor.rank() -
                         (tensor.dtype == ACL_FLOAT8_E8M0 && tensor.rank() > 2 ? 2 : 1);
                     return tensor.is_dense() ||
                            (last > 0 && tensor.with_axes_swapped(last - 1, last).is_dense());
                   });
}

const ChipRules& common_rules() {
  static const auto* const rules = new ChipRules{on_tensor(
      kAtlas, kEveryTensor, kNoNewFloats,
      [](const Facts&, const Tensor& tensor) { return !kNewFloats.contains(tensor.dtype); })};
  return *rules;
}

}  // namespace fh
