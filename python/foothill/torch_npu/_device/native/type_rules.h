// Watches torch's operators for the types that type_rules.py lists, and leaves the verdict to it.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <unordered_map>

namespace foothill {

struct WatchedType {
  std::string argument;
  at::ScalarType type;
  int64_t rule;
  std::string flag;
};

// By operator. It is filled before the device's first use.
inline auto* const watched_types = new std::unordered_multimap<std::string, WatchedType>;

inline void watch_type(std::string op, std::string argument, at::ScalarType type, int64_t rule,
                       std::string flag) {
  watched_types->emplace(std::move(op),
                         WatchedType{std::move(argument), type, rule, std::move(flag)});
}

inline bool has_type(const c10::IValue& value, at::ScalarType type) {
  if (value.isTensorList()) {
    return std::ranges::any_of(value.toListRef(),
                               [&](const c10::IValue& each) { return has_type(each, type); });
  }
  return value.isTensor() && value.toTensor().defined() && value.toTensor().scalar_type() == type;
}

inline void require_chip_types(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  const auto& arguments = op.schema().arguments();
  const auto values = torch::jit::last(stack, arguments.size());
  for (auto [each, end] = watched_types->equal_range(op.schema().name()); each != end; ++each) {
    const auto& [argument, type, rule, flag] = each->second;
    if (const auto place = op.schema().argumentIndexWithName(flag);
        place && !values[*place].toOptional<bool>().value_or(false))
      continue;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!has_type(values[i], type) || arguments[i].name() != argument) continue;
      static const auto judge =
          c10::Dispatcher::singleton().findSchemaOrThrow("foothill::judge_type", "");
      torch::jit::Stack question{rule, op.schema().name(), type};
      judge.callBoxed(&question);
    }
  }
}

// For an operator that torch makes of others.
inline void with_chip_types(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  require_chip_types(op, *stack);
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

// `_to_copy`. On a chip, a cast to float64 gives float32.
inline void cast_as_a_chip(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto given = stack->end() - static_cast<ptrdiff_t>(op.schema().arguments().size());
  const at::Tensor& self = given[0].toTensor();
  c10::IValue &dtype = given[1], &device = given[3];
  if (!dtype.isNone() && dtype.toScalarType() == at::kDouble && self.is_privateuseone() &&
      self.scalar_type() != at::kDouble &&
      (device.isNone() || device.toDevice().is_privateuseone())) {
    static const auto narrows =
        c10::Dispatcher::singleton().findSchemaOrThrow("foothill::narrows_float64", "");
    torch::jit::Stack answer;
    narrows.callBoxed(&answer);
    if (answer.front().toBool()) dtype = at::kFloat;
  }
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
}

}  // namespace foothill
