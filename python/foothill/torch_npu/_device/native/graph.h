// torch's kernels in a graph: a capture records them and runs none, and a replay runs them on the
// same memory.
#pragma once

#include <set>

#include "following.h"
#include "forward.h"
#include "steps.h"
#include "type_rules.h"

namespace foothill {

// A tensor as a step keeps it: with today's shape, and without holding on to memory of a pool.
inline at::Tensor as_recorded(const at::Tensor& tensor) {
  if (tensor.is_privateuseone()) return tensor_like(tensor, Pool::unowned(tensor.storage()));
  const bool is_pinned = tensor.is_cpu() && pinned_blocks->find(tensor.const_data_ptr());
  return is_pinned && tensor.dim() > 0 ? tensor_like(tensor, tensor.storage()) : tensor.clone();
}

template <typename Map>
c10::IValue with_tensors(const c10::IValue& value, const Map& map) {
  if (value.isTensor()) return value.toTensor().defined() ? map(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList copy(value.toList().elementType());
  for (const c10::IValue& each : value.toListRef()) copy.push_back(with_tensors(each, map));
  return copy;
}

inline std::vector<at::Tensor> tensors_in(const torch::jit::Stack& values) {
  std::vector<at::Tensor> all;
  for (const c10::IValue& each : values)
    with_tensors(each, [&](const at::Tensor& tensor) { return all.emplace_back(tensor); });
  return all;
}

[[noreturn]] inline void refuse_to_capture(const c10::OperatorHandle& op, const std::string& why) {
  TORCH_CHECK(false, op.operator_name(), " cannot be captured in a graph: ", why,
              ". Move it out of the capture");
}

// The results that are no argument, with their places among all.
using Targets = std::vector<std::pair<size_t, at::Tensor>>;

// Makes the results that the operator would, by their shapes alone.
inline torch::jit::Stack results_of(const c10::OperatorHandle& op, torch::jit::Stack values,
                                    Targets& fresh) {
  std::vector<std::pair<at::Tensor, at::Tensor>> twins;
  c10::Device device = current_device();
  for (c10::IValue& value : values) {
    if (value.isDevice()) value = c10::Device(c10::kMeta);
    if (value.isGenerator()) value = c10::IValue();
    value = with_tensors(value, [&](const at::Tensor& real) {
      if (real.is_cpu()) return real;
      device = real.device();
      const auto options = real.options().device(c10::kMeta);
      return twins.emplace_back(at::empty_strided(real.sizes(), real.strides(), options), real)
          .first;
    });
  }
  try {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::Meta), &values);
  } catch (const std::exception& error) {
    const auto* own = dynamic_cast<const c10::Error*>(&error);
    refuse_to_capture(op, c10::str("its shapes need values from the device, or do not fit (",
                                   own != nullptr ? own->msg() : error.what(), ")"));
  }
  for (const auto& [meta, real] : twins) {
    if (meta.sizes() != real.sizes()) real.resize_(meta.sizes());
  }
  size_t place = 0;
  for (c10::IValue& value : values) {
    value = with_tensors(value, [&](const at::Tensor& result) {
      const size_t own = place++;
      for (const auto& [meta, real] : twins) {
        if (meta.is_same(result)) return real;
      }
      at::Tensor made =
          at::empty_strided(result.sizes(), result.strides(), result.options().device(device));
      fresh.emplace_back(own, as_recorded(made));
      return made;
    });
  }
  return values;
}

// The overload that also takes the tensor to write, if the CPU has one that is known to write only
// the result there. Those of some losses resize it, for their terms.
inline std::optional<c10::OperatorHandle> out_variant(const c10::OperatorHandle& op) {
  static const std::set<std::string_view> others = {
      "aten::_softmax", "aten::addmm", "aten::bmm",          "aten::cat",
      "aten::gather",   "aten::index", "aten::index_select", "aten::mm"};
  if (!op.hasTag(at::Tag::pointwise) && !others.contains(op.schema().name())) return std::nullopt;
  const auto& given = op.schema().arguments();
  const auto is_same = [](const c10::Argument& first, const c10::Argument& second) {
    return first.name() == second.name() && *first.type() == *second.type();
  };
  for (const std::string& overload : {std::string("out"), op.schema().overload_name() + "_out"}) {
    auto other = c10::Dispatcher::singleton().findSchema({op.schema().name(), overload});
    if (!other || !other->hasKernelForDispatchKey(c10::DispatchKey::CPU)) continue;
    const auto& taken = other->schema().arguments();
    if (taken.size() == given.size() + 1 && taken.back().is_out() &&
        taken.back().type()->cast<c10::TensorType>() &&
        std::equal(given.begin(), given.end(), taken.begin(), is_same))
      return other;
  }
  return std::nullopt;
}

inline void deliver(const torch::jit::Stack& returned, const Targets& targets) {
  if (targets.empty()) return;
  const std::vector<at::Tensor> results = tensors_in(returned);
  for (const auto& [place, target] : targets) {
    // Kernels differ in which of the results for backward they leave empty, as batch_norm's do.
    if (target.numel() > 0 && results.at(place).numel() > 0) target.copy_(results[place]);
  }
}

// Makes the host's twins once for all replays, unless each needs fresh plain values or numbers.
inline std::function<void()> step_of(c10::OperatorHandle op, bool transfers,
                                     torch::jit::Stack given, Targets fresh) {
  bool is_tiled = false;
  for (const at::Tensor& each : tensors_in(given)) {
    if (!each.is_privateuseone()) continue;
    recording->hold(each.storage());
    is_tiled |= tiles_of(each.storage()).has_value();
  }
  if (is_tiled || op.schema().argumentIndexWithName("generator")) {
    return [=] {
      torch::jit::Stack values = given;
      Call(op, transfers).run(values);
      deliver(values, fresh);
    };
  }
  Call(op, transfers).to_host(given);
  for (auto& [place, target] : fresh) {
    recording->hold(target.storage());
    target = host_twin(target);
  }
  if (const auto writing = fresh.size() == 1 ? out_variant(op) : std::nullopt) {
    op = *writing;
    given.emplace_back(fresh.front().second);
    fresh.clear();
  }
  return [=] {
    torch::jit::Stack values = given;
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &values);
    deliver(values, fresh);
  };
}

inline void record(const c10::OperatorHandle& op, torch::jit::Stack& stack, bool transfers) {
  for (const c10::Argument& result : op.schema().returns()) {
    if (result.type()->isSubtypeOf(*c10::NumberType::get()) || result.type()->cast<c10::BoolType>())
      refuse_to_capture(op, "it reads a value from the device");
  }
  torch::jit::Stack given = torch::jit::pop(stack, op.schema().arguments().size());
  Targets fresh;
  if (transfers) {
    const at::Tensor &to = given[0].toTensor(), &from = given[1].toTensor();
    if ((to.is_cpu() || from.is_cpu()) && !given[2].toBool() && (to.is_cpu() || from.dim() > 0))
      refuse_to_capture(op, "a blocking copy to or from the host waits for the device");
    if (to.is_cpu() && !to.is_pinned())
      refuse_to_capture(op, "it reads values into host memory that is not pinned");
    stack.emplace_back(to);
  } else {
    for (c10::IValue& result : results_of(op, given, fresh)) stack.push_back(std::move(result));
  }
  for (c10::IValue& value : given) value = with_tensors(value, as_recorded);
  recording->steps.emplace_back(step_of(op, transfers, std::move(given), std::move(fresh)));
}

inline void run_or_record(const c10::OperatorHandle& op, torch::jit::Stack& stack, bool transfers) {
  abandon_trace();
  if (recording) return record(op, stack, transfers);
  require_idle_stream();
  Call(op, transfers).run(stack);
}

inline void on_one_device(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  run_or_record(op, *stack, false);
}

inline void on_host_twins(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  require_chip_types(op, *stack);
  followed<on_one_device>(op, stack);
}

// Whether its values are some bytes in a row, too few to repay torch's kernels and their threads.
inline bool is_few_plain_bytes(const at::Tensor& tensor, size_t most) {
  return tensor.is_privateuseone() && tensor.numel() > 0 && tensor.nbytes() < most &&
         tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
         !tiles_of(tensor.storage());
}

inline void transfer(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  constexpr size_t kMostBytes = 256 << 10;
  const auto values = torch::jit::last(*stack, 3);
  const at::Tensor &to = values[0].toTensor(), &from = values[1].toTensor();
  if (to.dtype() != from.dtype() && to.is_privateuseone() && from.is_privateuseone())
    require_chip_types(op, *stack);
  if (!is_few_plain_bytes(to, kMostBytes) || !is_few_plain_bytes(from, kMostBytes) ||
      to.dtype() != from.dtype() || to.sizes() != from.sizes() || to.is_alias_of(from))
    return run_or_record(op, *stack, true);
  submit(std::make_shared<Copying>(to, from), {to, from});
  torch::jit::drop(*stack, 2);
}

}  // namespace foothill
