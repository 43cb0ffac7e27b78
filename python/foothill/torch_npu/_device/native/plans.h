// An operator's Python function runs once for each key. If it only allocated and called the
// library, later calls with that key do the same from here.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <bit>

#include "key.h"

namespace foothill {

// No tensor has this key. Each planned operator keeps its Python function there.
inline constexpr c10::DispatchKey kFunctionKey = c10::DispatchKey::PrivateUse2;

struct Failure {
  int status;
  std::string message;
};

// Regions are numbered through the operands, and then through the plan's allocations.
class Plan {
 public:
  // Null if the function reached other memory, or returned what only it can make.
  static std::shared_ptr<const Plan> of(const Trace& trace, const Operands& operands,
                                        at::ArrayRef<c10::IValue> returned) {
    auto plan = std::make_shared<Plan>();
    c10::SmallVector<Region, 16> regions;
    for (const Operand& each : operands) regions.push_back(each.region);
    for (const c10::Storage& each : trace.allocations) {
      plan->blocks_.push_back({each.nbytes(), each.device()});
      regions.push_back({static_cast<char*>(each.mutable_data()), each.nbytes()});
    }
    for (const Work& work : trace.works) {
      if (!plan->add_call(work, regions)) return nullptr;
    }
    for (const c10::IValue& value : returned) {
      auto& [is_list, members] = plan->returns_.emplace_back(value.isTensorList());
      if (!is_list && !value.isTensor()) return nullptr;
      for (const c10::IValue& each : is_list ? value.toListRef() : at::ArrayRef(value)) {
        const std::optional<Result> result = result_of(each.toTensor(), trace, operands);
        if (!result) return nullptr;
        members.push_back(*result);
      }
    }
    return plan;
  }

  // Puts the results in place of the last `arguments` values of the stack, unless a call fails.
  std::optional<Failure> run(const Operands& operands, torch::jit::Stack& stack,
                             size_t arguments) const {
    if (!recording) require_idle_stream();
    Storages made;
    for (const auto& [bytes, device] : blocks_) {
      const c10::DeviceGuard guard(device);
      made.emplace_back(c10::Storage::use_byte_size_t(), bytes, allocator->allocate(bytes),
                        allocator, true);
    }
    for (const PlannedWork& call : calls_) {
      const Outcome outcome = run_or_record(call, operands, made);
      if (outcome.status != 0) return Failure{outcome.status, outcome.message};
    }
    for (const Operand& each : operands) {
      if (each.is_written && !each.tensor->is_inference())
        each.tensor->unsafeGetTensorImpl()->bump_version();
    }
    c10::SmallVector<c10::IValue, 6> values;
    for (const auto& [is_list, members] : returns_) {
      if (!is_list) {
        values.emplace_back(tensor_of(members.front(), operands, made));
        continue;
      }
      c10::List<at::Tensor> list;
      for (const Result& each : members) list.push_back(tensor_of(each, operands, made));
      values.emplace_back(std::move(list));
    }
    torch::jit::drop(stack, arguments);
    for (c10::IValue& each : values) stack.push_back(std::move(each));
    return std::nullopt;
  }

 private:
  using Storages = c10::SmallVector<c10::Storage, 6>;
  struct Block {
    size_t bytes;
    c10::Device device;
  };
  struct Place {
    size_t slot, region;
    ptrdiff_t offset;
  };
  struct PlannedWork {
    Work work;
    std::vector<Place> places;
  };
  // An operand itself, or a view of an allocation.
  struct Result {
    size_t region;
    caffe2::TypeMeta dtype = {};
    c10::DimVector sizes = {}, strides = {};
    int64_t offset = 0;
  };
  struct Return {
    explicit Return(bool list) : is_list(list) {}
    bool is_list;
    std::vector<Result> members;
  };

  bool add_call(const Work& work, at::ArrayRef<Region> regions) {
    PlannedWork call{work, {}};
    const std::span<void* const> addresses = work->addresses();
    for (size_t slot = 0; slot < addresses.size(); ++slot) {
      const Region byte{static_cast<char*>(addresses[slot]), 1};
      if (byte.start == nullptr) continue;
      size_t region = 0;
      while (region < regions.size() && !regions[region].overlaps(byte)) ++region;
      if (region == regions.size()) return false;
      call.places.push_back({slot, region, byte.start - regions[region].start});
    }
    calls_.push_back(std::move(call));
    return true;
  }

  static std::optional<Result> result_of(const at::Tensor& tensor, const Trace& trace,
                                         const Operands& operands) {
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].tensor->is_same(tensor)) return Result{i};
    }
    if (!tensor.has_storage() || tensor.is_conj() || tensor.is_neg()) return std::nullopt;
    for (size_t i = 0; i < trace.allocations.size(); ++i) {
      if (!trace.allocations[i].is_alias_of(tensor.storage())) continue;
      return Result{operands.size() + i, tensor.dtype(), c10::DimVector(tensor.sizes()),
                    c10::DimVector(tensor.strides()), tensor.storage_offset()};
    }
    return std::nullopt;
  }

  static at::Tensor tensor_of(const Result& result, const Operands& operands,
                              const Storages& made) {
    if (result.region < operands.size()) return *operands[result.region].tensor;
    auto tensor = at::detail::make_tensor<c10::TensorImpl>(
        c10::Storage(made[result.region - operands.size()]),
        c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), result.dtype);
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(result.sizes, result.strides,
                                                        result.offset);
    return tensor;
  }

  static Outcome run_or_record(const PlannedWork& call, const Operands& operands,
                               const Storages& made) {
    Tasks* const tasks = recording.get();
    Addresses addresses(call.work->addresses().size(), nullptr);
    for (const auto& [slot, region, offset] : call.places) {
      const bool is_operand = region < operands.size();
      const c10::Storage& storage =
          is_operand ? operands[region].tensor->storage() : made[region - operands.size()];
      char* start =
          is_operand ? operands[region].region.start : static_cast<char*>(storage.mutable_data());
      addresses[slot] = start + offset;
      if (tasks != nullptr) tasks->hold(storage);
    }
    if (tasks == nullptr) return call.work->run(addresses.data());
    tasks->add(call.work, {addresses.data(), addresses.size()});
    return {};
  }

  std::vector<Block> blocks_;
  std::vector<PlannedWork> calls_;
  std::vector<Return> returns_;
};

// Attention has a new key in each step, so what has not been used for a while is dropped.
class PlanCache {
 public:
  using Entry = std::shared_ptr<const Plan>;  // Null where the function has to run every time.

  std::optional<Entry> find(const std::string& key) {
    if (const auto found = recent_.find(key); found != recent_.end()) return found->second;
    const auto old = older_.extract(key);
    if (!old) return std::nullopt;
    insert(key, old.mapped());
    return old.mapped();
  }

  void insert(const std::string& key, const Entry& entry) {
    constexpr size_t kMostWeight = 4 << 20, kUsualPlanBytes = 4096;
    if (weight_ > kMostWeight) {
      older_ = std::exchange(recent_, {});
      weight_ = 0;
    }
    weight_ += kUsualPlanBytes + key.size();
    recent_.insert_or_assign(key, entry);
  }

 private:
  std::unordered_map<std::string, Entry> recent_, older_;
  size_t weight_ = 0;
};

// After a plan has failed, the function runs again and its first library call gets this. So the
// error is the one that Python would have raised, and no call is made twice.
inline thread_local const Failure* known_failure = nullptr;

template <typename T>
class Scoped {
 public:
  Scoped(T*& variable, T* value) : variable_(variable) { variable = value; }
  ~Scoped() { variable_ = nullptr; }
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;

 private:
  T*& variable_;
};

// Takes over what foothill._core.new_runnable made.
inline std::tuple<int64_t, std::string> submit_call(int64_t runnable, at::TensorList tensors) {
  const Work work(std::bit_cast<const Runnable*>(runnable));
  if (known_failure != nullptr) return {known_failure->status, known_failure->message};
  const Outcome outcome = submit(work, tensors);
  if (outcome.status != 0) abandon_trace();
  return {outcome.status, outcome.message};
}

inline void call_function(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const at::AutoDispatchBelowAutograd below;
  op.callBoxedForDispatchKey(kFunctionKey, *stack);
}

inline void call_and_plan(const c10::OperatorHandle& op, torch::jit::Stack* stack,
                          PlanCache& cache) {
  const torch::jit::Stack given = torch::jit::last(*stack, op.schema().arguments().size()).vec();
  Key before, after;
  before.describe(op, given);
  Trace trace;
  const Scoped<Trace> watching(tracing, &trace);
  call_function(op, stack);
  // The function may also have changed what its arguments are.
  const bool is_whole =
      tracing != nullptr && after.describe(op, given) && after.has_same_arguments(before);
  const auto returned = torch::jit::last(*stack, op.schema().returns().size());
  cache.insert(before.bytes(), is_whole ? Plan::of(trace, before.operands(), returned) : nullptr);
}

inline void run_by_plan(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // Each thread has its own, so that neither a call nor a fork needs a lock.
  thread_local PlanCache cache;
  thread_local Key key;
  const size_t count = op.schema().arguments().size();
  // An operator that another calls becomes part of that one's plan.
  if (tracing != nullptr || known_failure != nullptr ||
      !key.describe(op, torch::jit::last(*stack, count)))
    return call_function(op, stack);
  const std::optional<PlanCache::Entry> entry = cache.find(key.bytes());
  if (!entry) return call_and_plan(op, stack, cache);
  if (!*entry) return call_function(op, stack);
  if (const std::optional<Failure> failure = (*entry)->run(key.operands(), *stack, count)) {
    const Scoped<const Failure> failing(known_failure, &*failure);
    call_function(op, stack);
  }
}

inline void planned(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  followed<run_by_plan>(op, stack);
}

inline bool needs_history(const c10::IValue& value) {
  if (value.isList()) return std::ranges::any_of(value.toListRef(), needs_history);
  if (!value.isTensor() || !value.toTensor().defined()) return false;
  const at::Tensor& tensor = value.toTensor();
  return (tensor.requires_grad() && c10::GradMode::is_enabled()) || tensor._fw_grad(0).defined();
}

// Autograd's kernel, which is Python's unless there is nothing to do above the device.
inline void planned_unless_watched(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                   torch::jit::Stack* stack) {
  using c10::DispatchKey;
  constexpr DispatchKey kComposite = DispatchKey::CompositeImplicitAutograd;
  const auto values = torch::jit::last(*stack, op.schema().arguments().size());
  if ((keys & c10::after_autograd_keyset).highestPriorityTypeId() == DispatchKey::PrivateUse1 &&
      std::ranges::none_of(values, needs_history))
    return planned(op, stack);
  const bool is_composite = op.hasKernelForDispatchKey(kComposite);
  op.callBoxedForDispatchKey(is_composite ? kComposite : DispatchKey::Autograd, *stack);
}

}  // namespace foothill
