// Calls that a chip takes and the CPU's kernels refuse for their types. They run in a wider one.
#pragma once

#include <ATen/NativeFunctions.h>
#include <ATen/native/Resize.h>

#include "graph.h"
#include "plans.h"

namespace foothill {

inline bool is_chip_float(at::ScalarType type) {
  return type == at::kFloat || type == at::kHalf || type == at::kBFloat16;
}

// `to` would give float32 for float64.
inline at::Tensor widened(const at::Tensor& tensor, at::ScalarType type) {
  return type == at::kDouble ? at::empty_like(tensor, type).copy_(tensor) : tensor.to(type);
}

// Runs the operator's plain overload in `type`. Results of that type get `out_dtype`, else the
// first argument's type.
inline void run_in(at::ScalarType type, const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const auto& arguments = op.schema().arguments();
  torch::jit::Stack given = torch::jit::pop(stack, arguments.size()), wide;
  at::ScalarType result_type = given.front().toTensor().scalar_type();
  at::Tensor out;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].is_out()) {
      out = given[i].toTensor();
    } else if (arguments[i].name() == "out_dtype") {
      result_type = given[i].toScalarType();
    } else {
      wide.push_back(given[i].isTensor() ? widened(given[i].toTensor(), type) : given[i]);
    }
  }
  c10::Dispatcher::singleton().findSchemaOrThrow(op.schema().name().c_str(), "").callBoxed(&wide);
  for (c10::IValue& each : wide) {
    if (each.toTensor().scalar_type() == type) each = each.toTensor().to(result_type);
  }
  const at::Tensor result = wide.front().toTensor();
  if (out.defined()) {
    TORCH_CHECK(out.scalar_type() == result_type && out.device() == result.device(), "out is ",
                out.scalar_type(), " on ", out.device(), "; it must be ", result_type, " on ",
                result.device());
    at::native::resize_output(out, result.sizes());
  }
  wide.front() = out.defined() ? out.copy_(result) : result;
  stack.insert(stack.end(), wide.begin(), wide.end());
}

inline void mixing_floats(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto values = torch::jit::last(*stack, op.schema().arguments().size());
  bool are_floats = true, are_mixed = false;
  for (size_t i = 0; i < values.size() && values[i].isTensor(); ++i) {
    if (op.schema().arguments()[i].is_out()) break;
    const at::ScalarType type = values[i].toTensor().scalar_type();
    are_floats &= is_chip_float(type);
    are_mixed |= type != values.front().toTensor().scalar_type();
  }
  are_floats&& are_mixed ? run_in(at::kFloat, op, *stack) : on_host_twins(op, stack);
}

// `mm` and `addmm`. linear.py chooses those that the library computes, and a plan remembers that.
inline void matrix_product(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const size_t count = op.schema().arguments().size();
  const auto values = torch::jit::last(*stack, count);
  const bool adds = count > 2;
  const at::ScalarType type = values[0].toTensor().scalar_type();
  if ((type != at::kHalf && type != at::kBFloat16) ||
      (adds && !(values[3].toScalar().equal(1) && values[4].toScalar().equal(1))))
    return mixing_floats(op, stack);
  static const auto offer =
      c10::Dispatcher::singleton().findSchemaOrThrow("foothill::few_rows_product", "");
  torch::jit::Stack operands{values[adds], values[adds + 1], adds ? values[0] : c10::IValue()};
  planned(offer, &operands);
  const at::ArrayRef<c10::IValue> results = operands.front().toListRef();
  if (results.empty()) return mixing_floats(op, stack);
  torch::jit::drop(*stack, count);
  stack->push_back(results.front());
}

// torch may swap the operands as it decomposes this, which would change whose type the result has.
inline at::Tensor matmul(const at::Tensor& left, const at::Tensor& right) {
  const at::ScalarType first = left.scalar_type(), second = right.scalar_type();
  if (first == second || !is_chip_float(first) || !is_chip_float(second))
    return at::native::matmul(left, right);
  return at::native::matmul(left.to(at::kFloat), right.to(at::kFloat)).to(first);
}

inline void with_out_dtype(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto values = torch::jit::last(*stack, op.schema().arguments().size());
  const int place = op.schema().argumentIndexWithName("out_dtype").value_or(0);
  const at::ScalarType left = values[place - 2].toTensor().scalar_type(),
                       right = values[place - 1].toTensor().scalar_type(),
                       result = values[place].toScalarType();
  TORCH_CHECK(is_chip_float(left) && left == right, "the matrices are ", left, " and ", right,
              "; with out_dtype they must be both Half, both BFloat16 or both Float");
  TORCH_CHECK(result == left || result == at::kFloat, "out_dtype is ", result,
              "; it must be Float, or the matrices' type");
  run_in(at::kFloat, op, *stack);
}

// For the calls whose first argument has one of kNarrow.
template <at::ScalarType kWide, at::ScalarType... kNarrow>
void widening(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto& first = torch::jit::peek(*stack, 0, op.schema().arguments().size());
  const at::ScalarType type = first.toTensor().scalar_type();
  ((type == kNarrow) || ...) ? run_in(kWide, op, *stack) : on_host_twins(op, stack);
}

template <c10::KernelFunction::BoxedKernelFunction* kKernel>
void implement(torch::Library& aten, std::initializer_list<const char*> names,
               std::initializer_list<const char*> overloads = {""}) {
  for (const char* name : names) {
    for (const char* overload : overloads) {
      const c10::OperatorName full(std::string("aten::") + name, overload);
      if (!c10::Dispatcher::singleton().findSchema(full)) continue;  // Older torch lacks some.
      aten.impl(c10::toString(full).c_str(), torch::CppFunction::makeFromBoxedFunction<kKernel>());
    }
  }
}

inline void register_chip_types(torch::Library& aten, torch::Library& autograd) {
  const auto products = {"mm", "bmm", "addmm", "baddbmm"};
  implement<matrix_product>(aten, {"mm", "addmm"});
  implement<mixing_floats>(aten, {"bmm", "baddbmm"});
  implement<mixing_floats>(aten, products, {"out"});
  implement<with_out_dtype>(aten, products, {"dtype", "dtype_out"});
  for (torch::Library* each : {&aten, &autograd}) {
    each->impl("matmul", matmul);
    implement<with_chip_types>(*each, {"repeat_interleave"}, {"self_int"});
  }
  implement<cast_as_a_chip>(aten, {"_to_copy"});
  implement<widening<at::kDouble, at::kByte, at::kChar, at::kShort, at::kInt, at::kLong>>(
      aten, {"histc"}, {"", "out"});
  implement<widening<at::kFloat, at::kHalf, at::kBFloat16>>(aten,
                                                            {"_cdist_forward", "_cdist_backward"});
  implement<widening<at::kFloat, at::kHalf>>(aten, {"linalg_inv_ex", "linalg_qr"});
}

}  // namespace foothill
