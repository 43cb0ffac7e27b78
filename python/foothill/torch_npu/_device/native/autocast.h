// autocast("npu"), by torch's own lists of operators for accelerators.
#pragma once

#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include "runtime.h"

namespace foothill {

enum class Precision { kLow, kFull, kFullUnlessGiven, kWidest };

// Calls visit(tensor) for each that autocast may change, and puts the result in its place.
template <typename Visit>
void each_castable(c10::IValue& value, const Visit& visit) {
  if (value.isTensorList()) {
    std::vector<at::Tensor> tensors = value.toTensorVector();
    for (at::Tensor& each : tensors) {
      if (at::autocast::is_eligible(each, kNpu)) each = visit(each);
    }
    value = tensors;
  } else if (value.isTensor() && at::autocast::is_eligible(value.toTensor(), kNpu)) {
    value = visit(value.toTensor());
  }
}

template <Precision kPrecision>
void autocast(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard once(c10::DispatchKey::AutocastPrivateUse1);
  const size_t count = op.schema().arguments().size();
  c10::IValue* values = stack->data() + stack->size() - count;
  at::ScalarType type = at::autocast::get_autocast_dtype(kNpu);
  if (kPrecision == Precision::kFull || kPrecision == Precision::kFullUnlessGiven)
    type = at::kFloat;
  for (size_t i = 0; kPrecision == Precision::kWidest && i < count; ++i) {
    each_castable(values[i], [&](const at::Tensor& tensor) {
      type = at::promote_types(type, tensor.scalar_type());
      return tensor;
    });
  }
  const auto dtype = op.schema().argumentIndexWithName("dtype");
  if (kPrecision != Precision::kFullUnlessGiven || !dtype || values[*dtype].isNone()) {
    for (size_t i = 0; i < count; ++i)
      each_castable(values[i],
                    [&](const auto& each) { return at::autocast::cached_cast(type, each, kNpu); });
  }
  op.callBoxed(stack);
}

template <Precision kPrecision>
void cast_for(torch::Library& library, std::string name, const std::string& overload) {
  if (!overload.empty()) name += "." + overload;
  library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<autocast<kPrecision>>());
}

inline void register_autocast(torch::Library& aten, torch::Library& all) {
  all.fallback(torch::CppFunction::makeFallthrough());
#define LOW(name, ...) cast_for<Precision::kLow>(aten, #name, #__VA_ARGS__);
#define FULL(name, ...) cast_for<Precision::kFull>(aten, #name, #__VA_ARGS__);
#define UNLESS_GIVEN(name, ...) cast_for<Precision::kFullUnlessGiven>(aten, #name, #__VA_ARGS__);
#define WIDEST(name, ...) cast_for<Precision::kWidest>(aten, #name, #__VA_ARGS__);
  AT_FORALL_LOWER_PRECISION_FP(LOW)
  AT_FORALL_FP32(FULL)
  AT_FORALL_FP32_SET_OPT_DTYPE(UNLESS_GIVEN)
  AT_FORALL_PROMOTE(WIDEST)
}

}  // namespace foothill
