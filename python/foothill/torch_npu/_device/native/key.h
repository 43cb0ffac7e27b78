// All that an operator's function can learn about a call without reading the device's values.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/InferenceMode.h>

#include <bit>

#include "following.h"

namespace foothill {

// foothill.settings counts its changes here.
inline const std::atomic<int64_t>* settings_revision = nullptr;

struct Region {
  char* start = nullptr;
  size_t bytes = 0;

  bool overlaps(const Region& other) const {
    return std::max(start, other.start) < std::min(start + bytes, other.start + other.bytes);
  }
  bool operator==(const Region&) const = default;
};

// An argument on the device. For one in NZ, the region is all the tiles of its storage.
struct Operand {
  const at::Tensor* tensor;
  Region region;
  bool is_written;
};

using Operands = c10::SmallVector<Operand, 16>;

class Key {
 public:
  // False for a call that is not planned. The operands point into `values`.
  bool describe(const c10::OperatorHandle& op, at::ArrayRef<c10::IValue> values) {
    words_.clear();
    operands_.clear();
    const c10::FunctionSchema& schema = op.schema();
    for (size_t i = 0; i < values.size(); ++i) {
      if (!add_value(values[i], is_written(schema.arguments()[i]))) return false;
    }
    add_overlaps();
    argument_words_ = words_.size();
    add(std::bit_cast<int64_t>(&schema), settings_revision->load(), at::get_num_threads(),
        static_cast<bool>(recording), c10::InferenceMode::is_enabled(), current_index);
    add(at::autocast::is_autocast_enabled(kNpu), at::autocast::get_autocast_dtype(kNpu));
    if (words_.size() > kMostWords) return false;
    bytes_.assign(reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(int64_t));
    return true;
  }

  const std::string& bytes() const { return bytes_; }
  const Operands& operands() const { return operands_; }

  bool has_same_arguments(const Key& other) const {
    return at::IntArrayRef(words_.data(), argument_words_) ==
               at::IntArrayRef(other.words_.data(), other.argument_words_) &&
           std::ranges::equal(operands_, other.operands_, {}, &Operand::region, &Operand::region);
  }

 private:
  // Beyond these, the work is large beside its planning.
  static constexpr size_t kMostOperands = 128, kMostWords = 1 << 14;

  // Each value starts with its kind, and says its length, so that no two calls read alike.
  enum Kind { kNone, kBool, kInteger, kReal, kText, kList, kHostTensor, kTensor, kOverlap };

  template <typename... Words>
  void add(Words... words) {
    (words_.push_back(static_cast<int64_t>(words)), ...);
  }
  void add_bytes(const void* data, size_t size) {
    add(size);
    const size_t first = words_.size();
    words_.resize(first + (size + sizeof(int64_t) - 1) / sizeof(int64_t));
    if (size > 0) std::memcpy(&words_[first], data, size);
  }

  bool add_value(const c10::IValue& value, bool is_written) {
    if (value.isNone()) {
      add(kNone);
    } else if (value.isTensor()) {
      return add_tensor(value.toTensor(), is_written);
    } else if (value.isInt()) {
      add(kInteger, value.toInt());
    } else if (value.isBool()) {
      add(kBool, value.toBool());
    } else if (value.isDouble()) {
      add(kReal, std::bit_cast<int64_t>(value.toDouble()));
    } else if (value.isString()) {
      add(kText);
      add_bytes(value.toStringRef().data(), value.toStringRef().size());
    } else if (value.isList()) {
      add(kList, value.toListRef().size());
      for (const c10::IValue& each : value.toListRef()) {
        if (!add_value(each, is_written)) return false;
      }
    } else {
      return false;
    }
    return true;
  }

  bool add_tensor(const at::Tensor& tensor, bool is_written) {
    if (!tensor.defined()) return add_value({}, is_written);
    if (!tensor.has_storage() || tensor.key_set().has(c10::DispatchKey::Python)) return false;
    add(tensor.is_cpu() ? kHostTensor : kTensor, tensor.scalar_type(), tensor.get_device(),
        tensor.is_inference(), tensor.dim());
    words_.append(tensor.sizes().begin(), tensor.sizes().end());
    words_.append(tensor.strides().begin(), tensor.strides().end());
    if (tensor.is_cpu()) {  // Nothing tells us when its values are read, so they always count.
      if (is_written || !tensor.is_contiguous() || tensor.nbytes() > kMostWords * sizeof(int64_t))
        return false;
      add_bytes(tensor.const_data_ptr(), tensor.nbytes());
      return true;
    }
    if (!tensor.is_privateuseone() || operands_.size() == kMostOperands) return false;
    const int64_t offset = tensor.storage_offset() * tensor.element_size();
    char* start = static_cast<char*>(tensor.storage().mutable_data()) + offset;
    Region region{start, static_cast<size_t>(spanned_bytes(tensor))};
    if (const std::optional<Tiles> tiles = tiles_of(tensor.storage())) {
      region = {tiles->start, static_cast<size_t>(tiles->matrices * tiles->matrix_pitch())};
      add(true, tiles->matrices, tiles->rows, tiles->row_bytes, tiles->strip_bytes, tiles->format,
          start - tiles->start);
    } else {
      add(false, offset % sizeof(int64_t));  // Whether it can be viewed as a wider type.
    }
    operands_.push_back({&tensor, region, is_written});
    return true;
  }

  // A plan finds an address by the first region that holds it, which is right only for as long as
  // the regions that overlap keep their distances.
  void add_overlaps() {
    for (size_t i = 0; i < operands_.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        const Region &first = operands_[j].region, &second = operands_[i].region;
        if (first.overlaps(second)) add(kOverlap, i, j, second.start - first.start);
      }
    }
  }

  c10::SmallVector<int64_t, 256> words_;
  size_t argument_words_ = 0;
  std::string bytes_;
  Operands operands_;
};

}  // namespace foothill
