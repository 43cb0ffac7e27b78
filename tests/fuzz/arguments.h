// Arguments for the fuzzer: each starts out valid, and is sometimes bent.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <cmath>
#include <cstdlib>
#include <list>

#include "foothill/foothill.hpp"

using foothill::Shape;

inline void expect(bool condition, const char* what) {
  if (condition) return;
  const char* message = aclGetRecentErrMsg();
  std::fprintf(stderr, "%s\n%s\n", what, message != nullptr ? message : "");
  std::abort();
}

class Arguments {
 public:
  Arguments(const uint8_t* data, size_t size) : input_(data, size) {}
  ~Arguments() {
    for (aclTensor* tensor : tensors_) aclDestroyTensor(tensor);
    for (aclTensorList* list : lists_) aclDestroyTensorList(list);
    for (aclIntArray* array : arrays_) aclDestroyIntArray(array);
    for (aclScalar* scalar : scalars_) aclDestroyScalar(scalar);
    for (Memory& memory : memories_) foothillUnregisterMemory(memory.bytes.data());
  }
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  int64_t between(int64_t lowest, int64_t highest) {
    return input_.ConsumeIntegralInRange(lowest, highest);
  }
  bool flag() { return input_.ConsumeBool(); }
  bool bent() { return between(0, 255) >= 250; }
  template <typename T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[between(0, std::ssize(options) - 1)];
  }
  int64_t wild() {
    return flag() ? between(-2, 70)
                  : pick<int64_t>(
                        {INT64_MAX, INT64_MIN, 1LL << 62, 1LL << 48, 1LL << 32, 1LL << 31, 65536}) /
                        between(1, 3);
  }
  int64_t number(int64_t usual) { return bent() ? wild() : usual; }
  double real(double usual) {
    return bent() ? pick<double>({0, -1, 1e300, INFINITY, NAN, 1e-320}) : usual;
  }
  char* text(const char* usual) {
    return const_cast<char*>(bent() ? pick<const char*>({nullptr, "", "{}%n", "floor", "static"})
                                    : usual);
  }

  aclTensor* maybe(aclDataType type, const Shape& shape) {
    return flag() ? tensor(type, shape) : nullptr;
  }

  // With a tile width the tensor is NZ. `values` gives the data of a table of integers.
  aclTensor* tensor(aclDataType type, Shape shape, int64_t tile_width = 0, bool transposed = false,
                    const Shape& values = {}) {
    if (bent()) type = static_cast<aclDataType>(between(-2, 45));
    if (bent()) shape.resize(between(0, 9), 1);
    if (bent() && !shape.empty()) shape[between(0, std::ssize(shape) - 1)] = between(0, 70);
    const bool matrix = shape.size() >= 2;
    if (transposed && matrix) std::iter_swap(shape.end() - 2, shape.end() - 1);
    aclFormat format = tile_width > 0 && matrix ? ACL_FORMAT_FRACTAL_NZ : ACL_FORMAT_ND;
    Shape storage = format == ACL_FORMAT_ND ? shape : foothill::nz_shape(shape, tile_width),
          strides = foothill::row_major_strides(shape);
    int64_t offset = bent() ? between(0, 9) : 0, extent = foothill::element_count(storage);
    if (transposed && matrix) {
      std::iter_swap(shape.end() - 2, shape.end() - 1);
      std::iter_swap(strides.end() - 2, strides.end() - 1);
    }
    if (bent()) {
      for (int64_t& stride : strides) stride = stride * between(0, 2) + between(0, 1);
      extent = 3 * extent + 400;
    }
    uint8_t* data =
        memory_for(foothill::byte_count(type, offset + extent), aclDataTypeSize(type), values);

    for (Shape* sizes : {&shape, &strides, &storage}) {
      if (bent() && !sizes->empty()) (*sizes)[between(0, std::ssize(*sizes) - 1)] = wild();
    }
    if (bent()) format = static_cast<aclFormat>(between(-1, 56));
    if (bent()) storage.resize(between(0, 6), 16);
    if (bent()) offset = wild();
    double count = 1;
    for (const int64_t size : shape) count *= static_cast<double>(size);
    too_large_ |= count > kMostBytes;
    tensors_.push_back(aclCreateTensor(shape.data(), shape.size(), type, strides.data(), offset,
                                       format, storage.data(), storage.size(),
                                       bent() ? nullptr : data));
    return tensors_.back();
  }

  aclTensorList* list(const std::vector<aclTensor*>& members) {
    for (aclTensor* member : members) std::erase(tensors_, member);  // The list owns them.
    return lists_.emplace_back(aclCreateTensorList(members.data(), members.size()));
  }
  aclIntArray* array(const Shape& values) {
    return arrays_.emplace_back(aclCreateIntArray(values.data(), values.size()));
  }
  aclScalar* scalar(double usual) {
    double value = real(usual);
    return scalars_.emplace_back(aclCreateScalar(&value, bent() ? ACL_INT64 : ACL_DOUBLE));
  }

  // The call computes, or refuses with a message and leaves all tensors as they were.
  template <typename... Parameters, typename... Values>
  void call(aclnnStatus (*first)(Parameters...),
            aclnnStatus (*second)(void*, uint64_t, aclOpExecutor*, aclrtStream), Values... values) {
    uint64_t bytes = 0;
    aclOpExecutor* executor = nullptr;
    aclGetRecentErrMsg();
    int status = first(values..., &bytes, &executor);
    if (status == 0 && !too_large_ && bytes < 16 * kMostBytes) {
      std::vector<uint8_t> workspace(bytes + 1);
      expect(foothillRegisterMemory(workspace.data(), workspace.size()) == 0, "registering failed");
      status = second(workspace.data() + 1, bytes, executor, nullptr);
      foothillUnregisterMemory(workspace.data());
    }
    expect(status == 0 || status == ACLNN_ERR_PARAM_NULLPTR || status == ACLNN_ERR_PARAM_INVALID ||
               status == ACLNN_ERR_INNER_FIND_KERNEL_ERROR,
           "an unexpected status");
    expect(status == 0 || aclGetRecentErrMsg() != nullptr, "a refusal without a message");
    for (const Memory& memory : memories_)
      expect(status == 0 || memory.bytes == memory.before, "a refusal wrote to a tensor");
    if (executor != nullptr) aclDestroyAclOpExecutor(executor);
  }

 private:
  static constexpr size_t kMostBytes = 1 << 20;

  struct Memory {
    std::vector<uint8_t> bytes, before;
  };

  // Checked mode refuses a view that leaves this memory, so the sanitizer sees only our own faults.
  uint8_t* memory_for(size_t size, size_t element_size, const Shape& values) {
    std::vector<uint8_t> bytes(std::clamp<size_t>(size, 1, kMostBytes));
    auto state = static_cast<uint32_t>(between(0, 255));
    const uint32_t mask = pick({0xFF, 0x3F, 0x81});
    for (uint8_t& byte : bytes) byte = (state = state * 1664525 + 1013904223) >> 24 & mask;
    for (size_t i = 0;
         i < values.size() && element_size <= 8 && (i + 1) * element_size <= bytes.size(); ++i) {
      const int64_t value = number(values[i]);
      std::copy_n(reinterpret_cast<const uint8_t*>(&value), element_size, &bytes[i * element_size]);
    }
    Memory& memory = memories_.emplace_back(Memory{bytes, bytes});
    expect(foothillRegisterMemory(memory.bytes.data(), memory.bytes.size()) == 0,
           "registering failed");
    return memory.bytes.data();
  }

  FuzzedDataProvider input_;
  std::vector<aclTensor*> tensors_;
  std::vector<aclTensorList*> lists_;
  std::vector<aclIntArray*> arrays_;
  std::vector<aclScalar*> scalars_;
  std::list<Memory> memories_;
  bool too_large_ = false;
};
