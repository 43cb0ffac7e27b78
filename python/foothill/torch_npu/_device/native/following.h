// Checked mode: tells in_flight.h what each operator reads and writes, and when the host waits.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include "steps.h"

namespace foothill {

inline Footprint footprint_of(const at::Tensor& tensor) {
  const at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  return {tensor.storage().data(), 8 * tensor.dtype().itemsize(), tensor.storage_offset(),
          std::span(sizes.data(), sizes.size()), std::span(strides.data(), strides.size())};
}

inline bool has_memory(const at::Tensor& tensor) {
  return tensor.defined() && tensor.has_storage() &&
         tensor.key_set().has(c10::DispatchKey::Dense) &&
         !tensor.key_set().has_any(
             c10::DispatchKeySet({c10::DispatchKey::Python, c10::DispatchKey::Functionalize})) &&
         tensor.numel() > 0;
}

template <typename Visit>
void for_tensors(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor() && has_memory(value.toTensor())) visit(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& each : value.toListRef()) for_tensors(each, visit);
}

inline bool writes(const c10::AliasInfo& alias) {
  return alias.isWrite() || std::ranges::any_of(alias.containedTypes(), writes);
}

inline bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && writes(*argument.alias_info());
}

// Whether an operator on host tensors uses their values, and not only their descriptions.
inline bool uses_values(const at::RecordFunction& call) {
  // tolist() shows only as resolve_conj. numpy() detaches before that, and only makes a view.
  thread_local bool is_detached = false;
  const std::string_view name = call.name();
  if (name == "aten::resolve_conj") return !std::exchange(is_detached, false);
  if (name != "aten::to" && name != "detach") is_detached = name == "aten::detach";
  if (name == "aten::copy_") return true;
  const auto full_name = call.operator_name();
  const auto op = full_name ? c10::Dispatcher::singleton().findSchema(*full_name) : std::nullopt;
  if (!op || !op->hasKernelForDispatchKey(c10::DispatchKey::CPU)) return false;
  const auto& results = op->schema().returns();
  return results.empty() || results[0].alias_info() == nullptr || is_written(results[0]);
}

// The profiler's hook is the only one that sees the host's operators, and it cannot raise.
inline std::unique_ptr<at::ObserverContext> observe_host(const at::RecordFunction& call) {
  if (!InFlight::is_followed() || !uses_values(call)) return nullptr;
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& each : call.inputs())
    for_tensors(each, [&](const at::Tensor& tensor) { tensors.push_back(tensor); });
  if (!std::ranges::all_of(tensors, &at::Tensor::is_cpu)) return nullptr;
  for (const at::Tensor& each : tensors) {
    if (const auto copy = InFlight::get().newly_early_download(footprint_of(each))) {
      TORCH_WARN("a pinned tensor is used while ", *copy,
                 " may not have run yet, so it holds poison; synchronize that stream, or an event "
                 "after the copy, first");
    }
  }
  return nullptr;
}

// One call's use of memory. A graph keeps it, and replays it on the replay's stream.
class Accesses {
 public:
  Accesses(const c10::OperatorHandle& op, at::ArrayRef<c10::IValue> values)
      : call_(op.schema().name().c_str()) {
    const auto& arguments = op.schema().arguments();
    for (size_t i = 0; i < values.size(); ++i) {
      for_tensors(values[i], [&](const at::Tensor& tensor) {
        add(arguments[i].name().c_str(), tensor, is_written(arguments[i]));
        if (arguments[i].name() == "indices")
          blocks_ |= tensor.is_cpu() || tensor.scalar_type() == at::kBool;
      });
    }
    if (op.schema().name() == "aten::copy_") {
      classify_copy(values[0].toTensor(), values[1].toTensor(), values[2].toBool());
    } else if (op.schema().name() != "aten::index") {
      blocks_ |=
          op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape);
    }
    blocks_ &= !recording;
  }

  // A result that is a view of an argument has no new values.
  void add_result(const at::Tensor& tensor) {
    const auto base = std::bit_cast<uintptr_t>(tensor.storage().data());
    const auto is_given = [&](const Access& each) { return each.memory.base() == base; };
    if (std::ranges::none_of(on_device_, is_given)) add("the result", tensor, true);
  }

  void before() const {
    InFlight& books = InFlight::get();
    for (const Access& each : on_device_)
      books.require_ready(call_, each.name, each.memory, current_streams[each.device]);
    if (blocks_) books.host_waits_for(stream());
    for (const Access& each : on_host_) books.make_way(call_, each.memory, each.writes, stream());
  }

  void after() const {
    InFlight& books = InFlight::get();
    // A copy between devices joins their streams.
    for (const Access& each : on_device_) {
      if (current_streams[each.device] != stream())
        books.stream_waits(stream(), books.progress_of(current_streams[each.device]));
    }
    for (const Access& each : on_device_) {
      if (each.writes) books.note(call_, each.name, each.memory, stream());
    }
    if (blocks_) books.host_waits_for(stream());
    if (!pinned_) return;
    const Access& host = on_host_.front();
    if (host.writes) {
      [[maybe_unused]] static const auto once =
          at::addGlobalCallback(at::RecordFunctionCallback(observe_host)
                                    .needsInputs(true)
                                    .scopes({at::RecordScope::FUNCTION}));
    }
    books.start_transfer(pinned_, host.memory, host.writes,
                         c10::str(copy_, " on stream ", stream()), stream());
  }

 private:
  struct Access {
    const char* name;
    Footprint memory;
    bool writes;
    c10::DeviceIndex device;
  };

  void add(const char* name, const at::Tensor& tensor, bool writes) {
    (tensor.is_privateuseone() ? on_device_ : on_host_)
        .push_back({name, footprint_of(tensor), writes, tensor.device().index()});
  }

  // Only pinned bytes that need no conversion move behind the host's back.
  void classify_copy(const at::Tensor& to, const at::Tensor& from, bool is_non_blocking) {
    if (on_host_.empty()) return;
    const at::Tensor& host = to.is_cpu() ? to : from;
    blocks_ = !is_non_blocking || !pinned_blocks->find(host.const_data_ptr()) ||
              !host.is_non_overlapping_and_dense() || to.dtype() != from.dtype() ||
              to.numel() != from.numel();
    if (blocks_) return;
    pinned_ = host.storage();
    copy_ = c10::str("the non-blocking copy of ", host.scalar_type(), " ", host.sizes(),
                     to.is_cpu() ? " to the host" : " to the device");
  }

  c10::StreamId stream() const {
    return current_streams[on_device_.empty() ? current_index : on_device_.front().device];
  }

  const char* call_;
  std::vector<Access> on_device_, on_host_;
  bool blocks_ = false;  // Whether a chip makes the host wait for the stream.
  c10::Storage pinned_;  // Null unless it is a copy that does not.
  std::string copy_;
};

// Runs the kernel, and in checked mode keeps the books around it.
template <c10::KernelFunction::BoxedKernelFunction* kKernel>
void followed(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (!InFlight::is_followed()) return kKernel(op, stack);
  const auto now_or_at_replay = [](Accesses accesses, void (Accesses::*stage)() const) {
    const auto step = [accesses = std::move(accesses), stage] {
      if (InFlight::is_followed()) (accesses.*stage)();
    };
    recording ? void(recording->steps.emplace_back(step)) : step();
  };
  const torch::jit::Stack given = torch::jit::last(*stack, op.schema().arguments().size()).vec();
  now_or_at_replay({op, given}, &Accesses::before);
  kKernel(op, stack);
  Accesses made(op, given);  // The kernel may have resized or moved what it writes.
  for (const c10::IValue& each : torch::jit::last(*stack, op.schema().returns().size()))
    for_tensors(each, [&](const at::Tensor& tensor) { made.add_result(tensor); });
  now_or_at_replay(std::move(made), &Accesses::after);
}

// For work that reaches tensors by their addresses, and does not say which of them it writes.
inline void require_ready(const std::string& call, at::TensorList tensors) {
  if (!InFlight::is_followed()) return;
  for (const at::Tensor& each : tensors) {
    if (!has_memory(each)) continue;
    if (each.is_cpu()) {
      InFlight::get().make_way(call.c_str(), footprint_of(each), false, current_stream());
    } else {
      InFlight::get().require_ready(call.c_str(), "a tensor", footprint_of(each),
                                    current_streams[each.device().index()]);
    }
  }
}

}  // namespace foothill
