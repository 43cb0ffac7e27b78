// The work of a collective that gloo does on host tensors, as the device's.
#pragma once

#include <ATen/core/ivalue.h>
#include <c10/core/StreamGuard.h>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "runtime.h"

namespace foothill {

class DeviceWork final : public c10d::Work {
 public:
  // Each of `stand_ins` is defined if gloo writes it in place of that result.
  DeviceWork(c10::intrusive_ptr<c10d::Work> host, std::vector<at::Tensor> results,
             std::vector<at::Tensor> stand_ins)
      : Work(-1, host->retrieveOpType()),
        host_(std::move(host)),
        delivery_(std::make_shared<Delivery>()) {
    delivery_->results = std::move(results);
    delivery_->stand_ins = std::move(stand_ins);
  }

  bool wait(std::chrono::milliseconds timeout) override {
    const bool is_done = host_->wait(timeout);
    if (is_done) {
      delivery_->make();
      InFlight::get().stream_waits(current_stream(), delivery_->progress);
      InFlight::get().finish_uploads(current_stream());
      if (opType_ == c10d::OpType::BARRIER) InFlight::get().host_waits(delivery_->progress);
    }
    return is_done;
  }
  bool isCompleted() override {
    const bool is_done = host_->isCompleted();
    if (is_done && host_->isSuccess()) {
      delivery_->make();
      InFlight::get().host_waits(delivery_->progress);
    }
    return is_done;
  }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    const auto deliver = [delivery = delivery_](c10::ivalue::Future& done) {
      done.value();  // Throws gloo's error, if it had one.
      return c10::IValue(delivery->make());
    };
    return host_->getFuture()->then(deliver, c10::ListType::ofTensors());
  }
  std::vector<at::Tensor> result() override {
    TORCH_CHECK(isCompleted(), "the collective has no result yet; call wait() first");
    return delivery_->results;
  }
  bool isSuccess() const override { return host_->isSuccess(); }
  std::exception_ptr exception() const override { return host_->exception(); }
  int sourceRank() const override { return host_->sourceRank(); }
  void abort() override { host_->abort(); }

 private:
  struct Delivery {
    std::vector<at::Tensor> results, stand_ins;
    c10::Stream stream = Guard().getStream(current_device());
    Progress progress = InFlight::get().progress_of(stream.id());
    std::once_flag once;

    const std::vector<at::Tensor>& make() {
      std::call_once(once, [&] {
        const c10::InferenceMode on_any_tensor;
        const c10::StreamGuard guard(stream);  // This may be a thread of gloo's.
        for (size_t i = 0; i < results.size(); ++i) {
          if (!stand_ins[i].defined()) continue;
          results[i].copy_(stand_ins[i]);
          progress = InFlight::get().progress_of(stream.id());
        }
      });
      return results;
    }
  };

  c10::intrusive_ptr<c10d::Work> host_;
  std::shared_ptr<Delivery> delivery_;
};

inline c10::intrusive_ptr<c10d::Work> device_work(
    const c10::intrusive_ptr<c10d::Work>& host, at::TensorList results,
    const c10::List<std::optional<at::Tensor>>& stand_ins) {
  std::vector<at::Tensor> defined_or_not;
  for (const std::optional<at::Tensor> each : stand_ins)
    defined_or_not.push_back(each.value_or(at::Tensor()));
  return c10::make_intrusive<DeviceWork>(host, results.vec(), std::move(defined_or_not));
}

}  // namespace foothill
