// Optional C++11 wrapper over the C API: owning tensors, and a two-phase call in one line.
#ifndef FOOTHILL_FOOTHILL_HPP
#define FOOTHILL_FOOTHILL_HPP

#include <algorithm>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "acl/acl.h"
#include "aclnnop/aclnn_ops_math.h"
#include "aclnnop/aclnn_ops_nn.h"
#include "aclnnop/aclnn_ops_transformer.h"
#include "foothill/foothill.h"

// Both phases of an operator: stream.run(FOOTHILL_OP(aclnnCast), x, ACL_FLOAT, y).
#define FOOTHILL_OP(name) name##GetWorkspaceSize, name

namespace foothill {

using Shape = std::vector<int64_t>;

class Error : public std::runtime_error {
 public:
  Error(int status, const std::string& message) : std::runtime_error(message), status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

// Throws unless status is 0.
inline void check(int status) {
  if (status == 0) return;
  const char* recent = aclGetRecentErrMsg();
  const std::string messages = recent != nullptr ? recent : "status " + std::to_string(status);
  throw Error(status, messages.substr(0, messages.find('\n')));
}

inline int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

inline Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

// The storage shape of matrices [..., rows, columns] in NZ tiles of the given width.
inline Shape nz_shape(Shape shape, int64_t tile_width) {
  const int64_t rows = shape.at(shape.size() - 2), columns = shape.back();
  shape.resize(shape.size() - 2);
  shape.insert(shape.end(),
               {(columns + tile_width - 1) / tile_width, (rows + 15) / 16, 16, tile_width});
  return shape;
}

inline size_t byte_count(aclDataType dtype, int64_t elements) {
  const size_t count = static_cast<size_t>(elements);
  const bool nibbles = dtype == ACL_INT4 || dtype == ACL_FLOAT4_E2M1 || dtype == ACL_FLOAT4_E1M2;
  return nibbles ? (count + 1) / 2 : count * aclDataTypeSize(dtype);
}

inline std::shared_ptr<void> allocate(size_t bytes) {
  void* memory = nullptr;
  check(aclrtMalloc(&memory, std::max<size_t>(bytes, 1), ACL_MEM_MALLOC_HUGE_FIRST));
  return std::shared_ptr<void>(memory, aclrtFree);
}

// Device memory and a descriptor of it. Copies and views share the memory.
class Tensor {
 public:
  Tensor() = default;  // An absent optional argument.
  Tensor(aclDataType dtype, const Shape& shape) : Tensor(dtype, shape, ACL_FORMAT_ND, shape) {}
  Tensor(aclDataType dtype, Shape shape, aclFormat format, Shape storage)
      : dtype_(dtype),
        format_(format),
        shape_(std::move(shape)),
        strides_(row_major_strides(shape_)),
        storage_(std::move(storage)),
        memory_(allocate(bytes())) {
    describe();
  }
  template <typename T>
  Tensor(aclDataType dtype, const Shape& shape, const std::vector<T>& host) : Tensor(dtype, shape) {
    upload(host);
  }

  static Tensor nz(aclDataType dtype, const Shape& shape, int64_t tile_width) {
    return Tensor(dtype, shape, ACL_FORMAT_FRACTAL_NZ, nz_shape(shape, tile_width));
  }

  Tensor view(Shape shape, Shape strides, int64_t offset = 0) const {
    if (shape.size() != strides.size())
      throw Error(ACLNN_ERR_PARAM_INVALID, "view: give one stride for each axis");
    Tensor result = *this;
    result.shape_ = std::move(shape);
    result.strides_ = std::move(strides);
    result.offset_ += offset;
    result.describe();
    return result;
  }

  // Swaps the last two axes without moving data.
  Tensor transposed() const {
    Shape shape = shape_, strides = strides_;
    std::swap(shape.at(shape.size() - 2), shape.back());
    std::swap(strides.at(strides.size() - 2), strides.back());
    return view(shape, strides);
  }

  // Both copy the whole storage, whatever the view.
  template <typename T>
  void upload(const std::vector<T>& host) const {
    if (host.size() * sizeof(T) != bytes()) {
      throw Error(ACL_ERROR_INVALID_PARAM,
                  "upload: host has " + std::to_string(host.size() * sizeof(T)) +
                      " bytes, but the tensor has " + std::to_string(bytes()));
    }
    check(aclrtMemcpy(data(), bytes(), host.data(), bytes(), ACL_MEMCPY_HOST_TO_DEVICE));
  }
  template <typename T>
  std::vector<T> download() const {
    std::vector<T> host((bytes() + sizeof(T) - 1) / sizeof(T));
    check(aclrtSynchronizeDevice());
    check(aclrtMemcpy(host.data(), bytes(), data(), bytes(), ACL_MEMCPY_DEVICE_TO_HOST));
    return host;
  }

  aclDataType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  void* data() const { return memory_.get(); }
  size_t bytes() const { return byte_count(dtype_, element_count(storage_)); }
  operator aclTensor*() const { return descriptor_.get(); }

 private:
  friend class TensorList;

  void describe() { descriptor_.reset(new_descriptor(), aclDestroyTensor); }
  aclTensor* new_descriptor() const {
    aclTensor* tensor = aclCreateTensor(shape_.data(), shape_.size(), dtype_, strides_.data(),
                                        offset_, format_, storage_.data(), storage_.size(), data());
    if (tensor == nullptr) check(ACLNN_ERR_PARAM_INVALID);
    return tensor;
  }

  aclDataType dtype_ = ACL_DT_UNDEFINED;
  aclFormat format_ = ACL_FORMAT_ND;
  Shape shape_, strides_, storage_;
  int64_t offset_ = 0;
  std::shared_ptr<void> memory_;
  std::shared_ptr<aclTensor> descriptor_;
};

// For the operators that take lists. It shares the tensors' memory; without any it is absent.
class TensorList {
 public:
  explicit TensorList(const Tensor& only)
      : TensorList(only.data() != nullptr ? std::vector<Tensor>(1, only) : std::vector<Tensor>()) {}
  explicit TensorList(std::vector<Tensor> members) : members_(std::move(members)) {
    if (members_.empty()) return;
    // A list owns its descriptors, so it gets new ones.
    std::vector<aclTensor*> descriptors(members_.size());
    for (size_t i = 0; i < members_.size(); ++i) descriptors[i] = members_[i].new_descriptor();
    list_.reset(aclCreateTensorList(descriptors.data(), descriptors.size()), aclDestroyTensorList);
    if (!list_) check(ACLNN_ERR_PARAM_INVALID);
  }

  operator aclTensorList*() const { return list_.get(); }

 private:
  std::vector<Tensor> members_;
  std::shared_ptr<aclTensorList> list_;
};

// Selects the device for this thread and runs operators on a stream with a reused workspace.
class Stream {
 public:
  Stream() {
    check(aclrtSetDevice(0));
    check(aclrtCreateStream(&stream_));
  }
  ~Stream() {
    aclrtSynchronizeStream(stream_);
    workspaces_.clear();
    aclrtDestroyStream(stream_);
    aclrtResetDevice(0);
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  template <typename... Parameters, typename... Arguments>
  void run(aclnnStatus (*plan)(Parameters...),
           aclnnStatus (*launch)(void*, uint64_t, aclOpExecutor*, aclrtStream),
           const Arguments&... arguments) {
    uint64_t bytes = 0;
    aclOpExecutor* executor = nullptr;
    check(plan(pass(arguments)..., &bytes, &executor));
    std::unique_ptr<aclOpExecutor, aclnnStatus (*)(aclOpExecutor*)> unrun(executor,
                                                                          aclDestroyAclOpExecutor);
    const char* kernel = nullptr;
    check(foothillGetKernelName(executor, &kernel));
    last_kernel_ = kernel;
    last_workspace_bytes_ = bytes;
    if (bytes > capacity_) {
      // A graph or a waiting stream may still use the old one. Doubling bounds what is kept.
      capacity_ = std::max(bytes, 2 * capacity_);
      workspaces_.push_back(allocate(capacity_));
    }
    check(launch(bytes > 0 ? workspaces_.back().get() : nullptr, bytes, unrun.release(), stream_));
  }

  void synchronize() const { check(aclrtSynchronizeStream(stream_)); }
  const std::string& last_kernel() const { return last_kernel_; }
  uint64_t last_workspace_bytes() const { return last_workspace_bytes_; }
  operator aclrtStream() const { return stream_; }

 private:
  template <typename T>
  static const T& pass(const T& argument) {
    return argument;
  }
  // The prototypes take char*, but never write through it.
  static char* pass(const char* text) { return const_cast<char*>(text); }

  aclrtStream stream_ = nullptr;
  std::vector<std::shared_ptr<void>> workspaces_;
  uint64_t capacity_ = 0, last_workspace_bytes_ = 0;
  std::string last_kernel_;
};

}  // namespace foothill

#endif
