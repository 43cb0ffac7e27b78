// Graphs: a capture records steps and runs none, and a replay runs them on the same memory.
#pragma once

#include <torch/custom_class.h>

#include <bit>
#include <functional>
#include <variant>

#include "forward.h"

namespace foothill {

struct ExternalEvent : torch::CustomClassHolder {
  std::atomic<bool> is_set = false;
};

// Work to do, an event to wait for, or the number of a step that Python holds.
using Step = std::variant<std::function<void()>, c10::intrusive_ptr<ExternalEvent>, int64_t>;

// A stretch of a graph. The caller can replace one that it has bracketed.
struct Tasks : torch::CustomClassHolder {
  std::vector<Step> steps;
};

struct PoolHandle : torch::CustomClassHolder {
  std::shared_ptr<Pool> pool = std::make_shared<Pool>();
};

// Where this thread's work goes in place of being done.
inline thread_local c10::intrusive_ptr<Tasks> recording;

class Replay : public torch::CustomClassHolder {
 public:
  static constexpr int64_t kDone = -1, kWaiting = -2;

  explicit Replay(std::vector<c10::intrusive_ptr<Tasks>> graph) : graph_(std::move(graph)) {}

  // Runs up to the end, an unset event, or a step of Python's, whose number it then returns.
  int64_t advance() {
    for (; tasks_ < graph_.size(); ++tasks_, step_ = 0) {
      for (const std::vector<Step>& steps = graph_[tasks_]->steps; step_ < steps.size(); ++step_) {
        const Step& step = steps[step_];
        if (const auto* work = std::get_if<0>(&step)) (*work)();
        if (const auto* event = std::get_if<1>(&step); event && !(*event)->is_set) return kWaiting;
        if (std::holds_alternative<int64_t>(step)) return std::get<int64_t>(steps[step_++]);
      }
    }
    return kDone;
  }

 private:
  std::vector<c10::intrusive_ptr<Tasks>> graph_;
  size_t tasks_ = 0, step_ = 0;
};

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

// Makes the results that the operator would, by their shapes alone. `fresh` gets those that are no
// argument, with their places.
inline torch::jit::Stack results_of(const c10::OperatorHandle& op, torch::jit::Stack values,
                                    std::vector<std::pair<size_t, at::Tensor>>& fresh) {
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

inline void record(const c10::OperatorHandle& op, torch::jit::Stack& stack, bool transfers) {
  for (const c10::Argument& result : op.schema().returns()) {
    if (result.type()->isSubtypeOf(*c10::NumberType::get()) || result.type()->cast<c10::BoolType>())
      refuse_to_capture(op, "it reads a value from the device");
  }
  torch::jit::Stack given = torch::jit::pop(stack, op.schema().arguments().size());
  std::vector<std::pair<size_t, at::Tensor>> fresh;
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
  recording->steps.emplace_back([op, transfers, given = std::move(given), fresh] {
    torch::jit::Stack values = given;
    Call(op, transfers).run(values);
    const std::vector<at::Tensor> results =
        fresh.empty() ? decltype(results)() : tensors_in(values);
    for (const auto& [place, target] : fresh) target.copy_(results.at(place));
  });
}

inline void run_or_record(const c10::OperatorHandle& op, torch::jit::Stack& stack, bool transfers) {
  if (recording) return record(op, stack, transfers);
  require_idle_stream();
  Call(op, transfers).run(stack);
}

inline void on_host_twins(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  run_or_record(op, *stack, false);
}

inline void transfer(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  run_or_record(op, *stack, true);
}

// Starts, moves or, with None, ends this thread's recording.
inline void record_into(const std::optional<c10::intrusive_ptr<Tasks>>& tasks,
                        const std::optional<c10::intrusive_ptr<PoolHandle>>& pool) {
  recording = tasks.value_or(nullptr);
  if (recording) recording->steps.clear();
  current_pool = pool ? (*pool)->pool : nullptr;
  is_capturing = pool.has_value();
}

// A planned call of the library: `function(context)` gives null, or what went wrong.
inline void record_call(int64_t function, int64_t context, at::TensorList tensors) {
  std::vector<at::Tensor> kept;
  for (const at::Tensor& each : tensors) kept.push_back(as_recorded(each));
  recording->steps.emplace_back([=, kept = std::move(kept)] {
    const char* error =
        std::bit_cast<const char* (*)(void*)>(function)(std::bit_cast<void*>(context));
    TORCH_CHECK(error == nullptr, error);
  });
}

inline void record_python_step(int64_t number) { recording->steps.emplace_back(number); }

inline void set_event(const c10::intrusive_ptr<ExternalEvent>& event, bool is_set) {
  if (recording) {
    recording->steps.emplace_back([=] { event->is_set = is_set; });
  } else {
    event->is_set = is_set;
  }
}

inline void wait_for_event(const c10::intrusive_ptr<ExternalEvent>& event) {
  if (recording) recording->steps.emplace_back(event);
  TORCH_CHECK(recording || event->is_set,
              "an ExternalEvent that is not set is waited for outside a graph; record it first");
}

inline void block_stream(int64_t stream) { blocked_stream = stream; }

inline void register_graphs(torch::Library& ops) {
  ops.class_<ExternalEvent>("ExternalEvent").def(torch::init<>());
  ops.class_<Tasks>("Tasks").def(torch::init<>());
  ops.class_<PoolHandle>("Pool").def(torch::init<>());
  ops.class_<Replay>("Replay").def(torch::init<std::vector<c10::intrusive_ptr<Tasks>>>());
  // An operator, as torch frees the GIL for those.
  ops.def("advance", [](const c10::intrusive_ptr<Replay>& replay) { return replay->advance(); });
  ops.def("record_into", record_into).def("record_call", record_call);
  ops.def("record_python_step", record_python_step).def("as_recorded", as_recorded);
  ops.def("set_event", set_event).def("wait_for_event", wait_for_event);
  ops.def("block_stream", block_stream);
}

}  // namespace foothill
