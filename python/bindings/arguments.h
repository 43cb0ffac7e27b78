// Python objects as the parameters of a first phase.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <tuple>

#include "operators.h"
#include "status.h"

namespace binding {

namespace nb = nanobind;

using Sizes = std::vector<int64_t>;

using TensorPointer = std::unique_ptr<aclTensor, Releaser<aclDestroyTensor>>;

// Converts a Python argument to a C parameter, and keeps it alive for the call.
template <typename T>
struct Argument {
  explicit Argument(nb::handle object) {
    if (!nb::try_cast(object, value))
      throw nb::type_error(nb::str("{!r} is not {}")
                               .format(object, std::is_same_v<T, bool> ? "True or False"
                                               : std::is_integral_v<T>
                                                   ? "an integer that the operator can take"
                                                   : "a number")
                               .c_str());
  }
  T get() const { return value; }
  T value{};
};

template <>
struct Argument<aclDataType> : Argument<int> {
  using Argument<int>::Argument;
  aclDataType get() const { return static_cast<aclDataType>(value); }
};

template <>
struct Argument<char*> {
  explicit Argument(nb::handle object) {
    if (!object.is_none() && !nb::try_cast(object, text))
      throw nb::type_error(nb::str("{!r} is not a string").format(object).c_str());
  }
  // The vendor's prototypes lack the const, but only read.
  char* get() const { return const_cast<char*>(text); }
  const char* text = nullptr;
};

// From None, or a foothill._calls.View.
template <>
struct Argument<aclTensor*> {
  explicit Argument(nb::handle view) {
    if (view.is_none()) return;
    const auto fields = nb::cast<nb::tuple>(view);
    const auto shape = nb::cast<Sizes>(fields[2]), strides = nb::cast<Sizes>(fields[3]),
               storage = nb::cast<Sizes>(fields[4]);
    if (strides.size() != shape.size())
      throw nb::value_error("a view needs a stride for each axis");
    const bool tiled = !storage.empty();
    tensor.reset(aclCreateTensor(shape.data(), shape.size(),
                                 static_cast<aclDataType>(nb::cast<int>(fields[1])), strides.data(),
                                 0, tiled ? ACL_FORMAT_FRACTAL_NZ : ACL_FORMAT_ND,
                                 tiled ? storage.data() : nullptr, storage.size(),
                                 std::bit_cast<void*>(nb::cast<uintptr_t>(fields[0]))));
    if (!tensor) check(ACLNN_ERR_PARAM_INVALID);
  }
  aclTensor* get() const { return tensor.get(); }
  TensorPointer tensor;
};

// From None, or a list of views.
template <>
struct Argument<aclTensorList*> {
  explicit Argument(nb::handle views) {
    if (views.is_none()) return;
    std::vector<TensorPointer> made;
    std::vector<aclTensor*> members;
    for (const nb::handle view : nb::cast<nb::list>(views)) {
      made.push_back(Argument<aclTensor*>(view).tensor);
      members.push_back(made.back().get());
    }
    list.reset(aclCreateTensorList(members.data(), members.size()));
    if (!list) check(ACLNN_ERR_PARAM_INVALID);
    for (TensorPointer& member : made) std::ignore = member.release();  // The list owns them now.
  }
  aclTensorList* get() const { return list.get(); }
  std::unique_ptr<aclTensorList, Releaser<aclDestroyTensorList>> list;
};

// From None, or a sequence of integers.
template <>
struct Argument<aclIntArray*> {
  explicit Argument(nb::handle object) {
    if (object.is_none()) return;
    Sizes values;
    if (!nb::try_cast(object, values))
      throw nb::type_error(nb::str("{!r} is not a list of integers").format(object).c_str());
    array.reset(aclCreateIntArray(values.data(), values.size()));
    if (!array) check(ACLNN_ERR_PARAM_INVALID);
  }
  aclIntArray* get() const { return array.get(); }
  std::unique_ptr<aclIntArray, Releaser<aclDestroyIntArray>> array;
};

// From None, or a sequence of truth values.
template <>
struct Argument<aclBoolArray*> {
  explicit Argument(nb::handle object) {
    if (object.is_none()) return;
    const size_t count = nb::len(object);
    const auto values = std::make_unique<bool[]>(count);
    for (size_t i = 0; i < count; ++i) values[i] = Argument<bool>(object[i]).get();
    array.reset(aclCreateBoolArray(values.get(), count));
    if (!array) check(ACLNN_ERR_PARAM_INVALID);
  }
  aclBoolArray* get() const { return array.get(); }
  std::unique_ptr<aclBoolArray, Releaser<aclDestroyBoolArray>> array;
};

// From None, or a number, which keeps its kind: BOOL, INT64 or DOUBLE.
template <>
struct Argument<aclScalar*> {
  explicit Argument(nb::handle number) {
    if (number.is_none()) return;
    scalar.reset(nb::isinstance<nb::bool_>(number)  ? made<bool>(number, ACL_BOOL)
                 : nb::isinstance<nb::int_>(number) ? made<int64_t>(number, ACL_INT64)
                                                    : made<double>(number, ACL_DOUBLE));
    if (!scalar) check(ACLNN_ERR_PARAM_INVALID);
  }
  template <typename T>
  static aclScalar* made(nb::handle number, aclDataType type) {
    T value = Argument<T>(number).get();
    return aclCreateScalar(&value, type);
  }
  aclScalar* get() const { return scalar.get(); }
  std::unique_ptr<aclScalar, Releaser<aclDestroyScalar>> scalar;
};

template <typename T>
struct Argument<const T*> : Argument<T*> {
  using Argument<T*>::Argument;
};

}  // namespace binding
