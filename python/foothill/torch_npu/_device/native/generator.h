// The devices' random numbers. As on a chip, a generator is a seed and an offset.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <cstring>
#include <random>

#include "runtime.h"

namespace foothill {

class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(c10::DeviceIndex index)
      : GeneratorImpl({kNpu, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  // What the CPU's kernel draws from in one call. Its numbers differ from those of the CPU's own
  // generator, as a chip's do, so no test can count on their equality.
  at::Generator next_call() {
    std::unique_lock lock(mutex_);
    std::seed_seq words{state_.seed, state_.seed >> 32, state_.offset, state_.offset >> 32};
    state_.offset += kStep;
    lock.unlock();
    at::mt19937 engine;
    at::mt19937_data_pod data = engine.data();
    words.generate(data.state_.begin(), data.state_.end());
    engine.set_data(data);
    at::Generator host = at::detail::createCPUGenerator();
    host.get<at::CPUGeneratorImpl>()->set_engine(engine);
    return host;
  }

  void set_current_seed(uint64_t seed) override { state_ = {seed, 0}; }
  uint64_t current_seed() const override { return state_.seed; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state_.seed;
  }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % kStep == 0, "offset is ", offset, "; it must be a multiple of ", kStep);
    state_.offset = offset;
  }
  uint64_t get_offset() const override { return state_.offset; }

  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof(State), "the generator's state has ", bytes.numel(),
                " bytes; it must have ", sizeof(State), ", as get_state() gives");
    std::memcpy(&state_, bytes.data(), sizeof(State));
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof(State)}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &state_, sizeof(State));
    return bytes.getIntrusivePtr();
  }

 private:
  // What each call adds to the offset. vllm-ascend takes back one draw by subtracting it.
  static constexpr uint64_t kStep = 4;

  struct State {
    uint64_t seed, offset;
  };

  Generator* clone_impl() const override {
    auto* copy = new Generator(device().index());
    copy->state_ = state_;
    return copy;
  }

  State state_{c10::default_rng_seed_val, 0};
};

inline std::array<at::Generator, kMostDevices>& default_generators() {
  static auto* generators = [] {
    auto* all = new std::array<at::Generator, kMostDevices>;
    for (c10::DeviceIndex each = 0; each < kMostDevices; ++each)
      (*all)[each] = at::make_generator<Generator>(each);
    return all;
  }();
  return *generators;
}

inline const at::Generator& default_generator(c10::DeviceIndex index) {
  return default_generators()[checked_index(index)];
}

}  // namespace foothill
