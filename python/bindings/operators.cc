#include "operators.h"

#include <nanobind/stl/vector.h>

#include <bit>
#include <memory>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "aclnnop/aclnn_ops_math.h"
#include "aclnnop/aclnn_ops_nn.h"
#include "foothill/foothill.h"
#include "status.h"
#include "workspace.h"

namespace nb = nanobind;

namespace binding {
namespace {

using Sizes = std::vector<int64_t>;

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

// From None, or a foothill._view.View.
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

template <typename T>
struct Argument<const T*> : Argument<T*> {
  using Argument<T*>::Argument;
};

template <typename T>
void keep_tensor(Argument<T>& argument, PlannedCall& call) {
  if constexpr (std::is_base_of_v<Argument<aclTensor*>, Argument<T>>)
    call.tensors.push_back(std::move(argument.tensor));
}

template <typename... Parameters, size_t... kIndex>
PlannedCall plan_with(aclnnStatus (*first)(Parameters...), SecondPhase second,
                      const nb::tuple& given, std::index_sequence<kIndex...> /*indices*/) {
  if (given.size() != sizeof...(kIndex))
    throw nb::type_error("wrong number of arguments for this operator");
  std::tuple<Argument<std::tuple_element_t<kIndex, std::tuple<Parameters...>>>...> arguments{
      nb::handle(given[kIndex])...};
  PlannedCall call{.second = second};
  aclOpExecutor* executor = nullptr;
  check(first(std::get<kIndex>(arguments).get()..., &call.workspace_bytes, &executor));
  call.executor.reset(executor);
  check(aclSetAclOpExecutorRepeatable(executor));
  call.tensors.reserve(sizeof...(kIndex));
  (keep_tensor(std::get<kIndex>(arguments), call), ...);
  return call;
}

// The last two parameters receive the workspace's size and the executor.
template <typename... Parameters>
auto given_indices(aclnnStatus (*first)(Parameters...))
    -> std::make_index_sequence<sizeof...(Parameters) - 2>;

template <auto kFirst, SecondPhase kSecond>
PlannedCall plan(const nb::tuple& arguments) {
  return plan_with(kFirst, kSecond, arguments, decltype(given_indices(kFirst))());
}

}  // namespace

void PlannedCall::run() const {
  check(second(workspace_of(workspace_bytes), workspace_bytes, executor.get(), nullptr));
  check(aclrtSynchronizeStream(nullptr));
}

// clang-format off
#define OPERATOR(name) {#name, plan<name##GetWorkspaceSize, name>}
// clang-format on

PlannedCall plan_call(std::string_view name, const nb::tuple& arguments) {
  static const std::unordered_map<std::string_view, PlannedCall (*)(const nb::tuple&)> operators{
      OPERATOR(aclnnCast),
      OPERATOR(aclnnConvertWeightToINT4Pack),
      OPERATOR(aclnnDequantSwigluQuantV2),
      OPERATOR(aclnnDualLevelQuantMatmulWeightNz),
      OPERATOR(aclnnDynamicDualLevelMxQuant),
      OPERATOR(aclnnDynamicMxQuantV3),
      OPERATOR(aclnnDynamicQuantV2),
      OPERATOR(aclnnNpuFormatCast),
      OPERATOR(aclnnQuantMatmulV5),
      OPERATOR(aclnnQuantMatmulWeightNz),
      OPERATOR(aclnnTransQuantParamV3),
      OPERATOR(aclnnWeightQuantBatchMatmulV2),
      OPERATOR(aclnnWeightQuantBatchMatmulV3),
      OPERATOR(foothillDecode),
      OPERATOR(foothillDequantSwigluQuant),
      OPERATOR(foothillDequantizeDualLevel),
      OPERATOR(foothillDequantizeMx),
      OPERATOR(foothillEncode),
  };
  return operators.at(name)(arguments);
}

nb::tuple tiled_storage(nb::handle view, int partner_type) {
  int64_t* sizes = nullptr;
  uint64_t rank = 0;
  int format = 0;
  check(aclnnNpuFormatCastCalculateSizeAndFormat(Argument<aclTensor*>(view).get(),
                                                 ACL_FORMAT_FRACTAL_NZ, partner_type, &sizes, &rank,
                                                 &format));
  const std::unique_ptr<int64_t[]> owner(sizes);
  return nb::make_tuple(Sizes(sizes, sizes + rank), format);
}

}  // namespace binding
