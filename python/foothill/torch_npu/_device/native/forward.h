// Runs a CPU kernel on host tensors that share the bytes of the device's, or hold the plain values
// of its NZ tiles.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DeviceGuard.h>

#include "generator.h"
#include "steps.h"

namespace foothill {

inline void copy_geometry(const at::Tensor& from, const at::Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(),
                                                  from.storage_offset());
}

inline at::Tensor tensor_like(const at::Tensor& model, c10::Storage storage) {
  const auto key = storage.device_type() == kNpu ? c10::DispatchKey::PrivateUse1  //
                                                 : c10::DispatchKey::CPU;
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                         c10::DispatchKeySet(key), model.dtype());
  copy_geometry(model, tensor);
  if (model.is_conj()) tensor._set_conj(true);
  if (model.is_neg()) tensor._set_neg(true);
  return tensor;
}

// It keeps the device's storage alive.
inline c10::Storage host_storage(const c10::Storage& storage, const void* data) {
  const auto release = [](void* owner) {
    c10::raw::intrusive_ptr::decref(static_cast<c10::StorageImpl*>(owner));
  };
  return {c10::Storage::use_byte_size_t(), storage.nbytes(),
          c10::DataPtr(const_cast<void*>(data), c10::Storage(storage).unsafeReleaseStorageImpl(),
                       release, c10::kCPU),
          c10::GetCPUAllocator(), storage.resizable()};
}

inline at::Tensor host_twin(const at::Tensor& tensor) {
  return tensor_like(tensor, host_storage(tensor.storage(), tensor.storage().mutable_data()));
}

// Takes the bytes of a host storage that nobody else will use.
inline c10::DataPtr taken_bytes(const c10::Storage& host, c10::Device device) {
  c10::DataPtr& bytes = host.mutable_data_ptr();
  if (bytes.get() == bytes.get_context()) {
    const c10::DeleterFnPtr release = bytes.get_deleter();
    Ledger::get().require_room(host.nbytes(), device);
    return Ledger::get().enter(bytes.release_context(), host.nbytes(), release, device);
  }
  const c10::DeviceGuard guard(device);
  c10::DataPtr copy = allocator->allocate(host.nbytes());
  if (bytes.get() != nullptr) std::memcpy(copy.get(), bytes.get(), host.nbytes());
  return copy;
}

class Call {
 public:
  // A transfer may join any two devices.
  Call(const c10::OperatorHandle& op, bool transfers) : op_(op), transfers_(transfers) {}

  void to_host(torch::jit::Stack& stack) {
    const auto& arguments = op_.schema().arguments();
    const auto values = torch::jit::last(stack, arguments.size());
    auto* first = const_cast<c10::IValue*>(values.data());
    for (size_t i = 0; i < arguments.size(); ++i) find_device(first[i]);
    for (size_t i = 0; i < arguments.size(); ++i) to_host(arguments[i], first[i]);
  }

  void run(torch::jit::Stack& stack) {
    to_host(stack);
    {
      const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
      op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
    }
    for (const Twins& each : tensors_) {
      if (each.is_written) follow_changes(each);
    }
    const size_t results = op_.schema().returns().size();
    for (size_t i = stack.size() - results; i < stack.size(); ++i) {
      if (stack[i].isTensor()) stack[i] = to_device(stack[i].toTensor());
      if (stack[i].isTensorList())
        stack[i] = mapped(stack[i], [&](const at::Tensor& each) { return to_device(each); });
    }
  }

 private:
  struct Twins {
    at::Tensor device, host;
    bool is_written;
    const PlainCopy* plain;
  };
  struct TwinStorages {
    c10::Storage device, host;
    std::shared_ptr<PlainCopy> plain;  // Null unless the device's is tiled.
  };

  template <typename Map>
  static c10::IValue mapped(const c10::IValue& list, const Map& map) {
    c10::impl::GenericList copy(list.toList().elementType());
    for (const c10::IValue& each : list.toListRef())
      copy.push_back(each.isTensor() ? c10::IValue(map(each.toTensor())) : each);
    return copy;
  }

  void find_device(const c10::IValue& value) {
    if (device_) return;
    if (value.isTensor() && value.toTensor().defined() && value.toTensor().is_privateuseone())
      device_ = value.toTensor().device();
    if (value.isDevice() && value.toDevice().is_privateuseone())
      device_ = {kNpu, checked_index(value.toDevice().index())};
    if (value.isList()) {
      for (const c10::IValue& each : value.toListRef()) find_device(each);
    }
  }

  void to_host(const c10::Argument& argument, c10::IValue& value) {
    if (value.isTensor()) {
      value = to_host(argument, value.toTensor(), false);
    } else if (value.isTensorList() || value.isOptionalTensorList()) {
      const bool are_indices = argument.name() == "indices";
      value = mapped(value,
                     [&](const at::Tensor& each) { return to_host(argument, each, are_indices); });
    } else if (value.isDevice()) {
      value = c10::Device(c10::kCPU);
    } else if (argument.name() == "generator") {
      TORCH_CHECK(device_, "Expected a 'cpu' device type for generator but found 'npu'");
      const auto given = value.isNone() ? default_generator(device_->index()) : value.toGenerator();
      TORCH_CHECK(given.device().is_privateuseone(),
                  "Expected a 'npu' device type for generator but found '", given.device(), "'");
      value = given.get<Generator>()->next_call();
    }
  }

  at::Tensor to_host(const c10::Argument& argument, const at::Tensor& tensor, bool is_index) {
    if (!tensor.defined() || !device_) return tensor;
    const bool writes = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    const bool may_stay = transfers_ || is_index || (tensor.dim() == 0 && !writes);
    if (tensor.is_cpu() && may_stay) return tensor;
    TORCH_CHECK(tensor.device() == *device_ || (transfers_ && tensor.is_privateuseone()),
                "Expected all tensors to be on the same device, but found at least two devices, ",
                *device_, " and ", tensor.device(), "! (when checking argument '", argument.name(),
                "' of ", op_.operator_name(), ")");
    const TwinStorages& storages = twins_of(tensor.storage(), writes);
    for (Twins& each : tensors_) {
      if (!each.device.is_same(tensor)) continue;
      each.is_written |= writes;
      return each.host;
    }
    if (storages.plain) storages.plain->read(tensor);
    tensors_.push_back({tensor, tensor_like(tensor, storages.host), writes, storages.plain.get()});
    return tensors_.back().host;
  }

  // One for all the views of a storage, so that the kernel sees where they overlap.
  const TwinStorages& twins_of(const c10::Storage& storage, bool writes) {
    const void* data = writes ? storage.mutable_data() : storage.data();  // Ends copy-on-write.
    for (const TwinStorages& each : storages_) {
      if (!each.device.is_alias_of(storage)) continue;
      if (!each.plain && data != each.host.data())
        each.host.set_data_ptr(std::move(host_storage(storage, data).mutable_data_ptr()));
      return each;
    }
    const std::optional<Tiles> tiles = tiles_of(storage);
    auto plain = tiles ? std::make_shared<PlainCopy>(storage, *tiles) : nullptr;
    storages_.push_back({storage, host_storage(storage, plain ? plain->data() : data), plain});
    return storages_.back();
  }

  // A kernel may resize what it writes, or give it another storage.
  void follow_changes(const Twins& twins) {
    if (twins.plain != nullptr) {
      TORCH_CHECK(twins.host.sizes() == twins.device.sizes(), "the output of ", op_.operator_name(),
                  " is NZ with shape ", twins.device.sizes(), "; it must be ND, or have shape ",
                  twins.host.sizes());
      return twins.plain->write(twins.device);
    }
    const c10::Storage storage = device_twin_of(twins.host.storage(), twins.device.device());
    if (!storage.is_alias_of(twins.device.storage()))
      twins.device.unsafeGetTensorImpl()->set_storage_keep_dtype(storage);
    if (twins.host.sizes() != twins.device.sizes() ||
        twins.host.strides() != twins.device.strides() ||
        twins.host.storage_offset() != twins.device.storage_offset())
      copy_geometry(twins.host, twins.device);
    twins.device._set_conj(twins.host.is_conj());
    twins.device._set_neg(twins.host.is_neg());
  }

  c10::Storage device_twin_of(const c10::Storage& host, c10::Device device) {
    for (const TwinStorages& each : storages_) {
      if (!each.host.is_alias_of(host)) continue;
      if (host.nbytes() > each.device.nbytes()) {
        each.device.set_data_ptr(taken_bytes(host, each.device.device()));
        each.device.set_nbytes(host.nbytes());
      }
      return each.device;
    }
    c10::Storage storage(c10::Storage::use_byte_size_t(), host.nbytes(), taken_bytes(host, device),
                         allocator, true);
    storages_.push_back({storage, host, nullptr});
    return storage;
  }

  at::Tensor to_device(const at::Tensor& result) {
    if (!result.defined() || !device_) return result;
    for (const Twins& each : tensors_) {
      if (each.host.is_same(result)) return each.device;
    }
    if (transfers_) return result;
    TORCH_CHECK_NOT_IMPLEMENTED(result.layout() == c10::kStrided && !result.is_quantized(),
                                "Foothill's npu has only dense tensors, and ", op_.operator_name(),
                                " makes another kind");
    const bool is_known = std::any_of(storages_.begin(), storages_.end(), [&](const auto& each) {
      return each.host.is_alias_of(result.storage());
    });
    const bool is_alone =
        result.use_count() == 1 && result.storage().use_count() == 1 && !result._is_zerotensor();
    const at::Tensor own = is_known || is_alone ? result : result.clone();
    return tensor_like(own, device_twin_of(own.storage(), *device_));
  }

  const c10::OperatorHandle& op_;
  bool transfers_;
  std::optional<c10::Device> device_;
  c10::SmallVector<Twins, 4> tensors_;
  c10::SmallVector<TwinStorages, 4> storages_;
};

// For the CPU's kernels that touch only a tensor's description, or its storage's allocator.
inline void as_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const c10::DeviceGuard guard(arguments.front().toTensor().device());
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

inline void resize(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const at::Tensor& self = arguments[0].toTensor();
  abandon_trace();
  if (self.sizes() != at::IntArrayRef(arguments[1].toDimVector())) untile(self.storage());
  as_on_host(op, stack);
}

}  // namespace foothill
