#include "operators.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "aclnnop/aclnn_ops_math.h"
#include "aclnnop/aclnn_ops_nn.h"
#include "aclnnop/aclnn_ops_transformer.h"
#include "arguments.h"
#include "foothill/foothill.h"
#include "status.h"
#include "workspace.h"

namespace binding {
namespace {

template <typename... Parameters, size_t... kIndex>
PlannedCall plan_with(aclnnStatus (*first)(Parameters...), const nb::tuple& given,
                      std::index_sequence<kIndex...> /*indices*/) {
  if (given.size() != sizeof...(kIndex))
    throw nb::type_error("wrong number of arguments for this operator");
  std::tuple<Argument<std::tuple_element_t<kIndex, std::tuple<Parameters...>>>...> arguments{
      nb::handle(given[kIndex])...};
  PlannedCall call;
  aclOpExecutor* executor = nullptr;
  check(first(std::get<kIndex>(arguments).get()..., &call.workspace_bytes, &executor));
  call.executor.reset(executor);
  check(aclSetAclOpExecutorRepeatable(executor));
  void* const* addresses = nullptr;
  size_t count = 0;
  check(foothillGetTensorAddrs(executor, &addresses, &count));
  call.addresses.assign(addresses, addresses + count);
  return call;
}

// The last two parameters receive the workspace's size and the executor.
template <typename... Parameters>
auto given_indices(aclnnStatus (*first)(Parameters...))
    -> std::make_index_sequence<sizeof...(Parameters) - 2>;

template <auto kFirst>
PlannedCall plan(const nb::tuple& arguments) {
  return plan_with(kFirst, arguments, decltype(given_indices(kFirst))());
}

}  // namespace

void PlannedCall::run(void* const* others) const {
  check(foothillRunAt(workspace_of(workspace_bytes), workspace_bytes, executor.get(), others,
                      addresses.size(), nullptr));
  check(aclrtSynchronizeStream(nullptr));
}

PlannedCall plan_call(std::string_view name, const nb::tuple& arguments) {
  static const std::unordered_map<std::string_view, PlannedCall (*)(const nb::tuple&)> operators{
#define OPERATOR(name, ...) {#name, plan<name##GetWorkspaceSize>},
#include "ops/operators.def"
  };
  const auto found = operators.find(name);
  if (found == operators.end())
    throw nb::value_error(nb::str("{} has no row in operators.def").format(name).c_str());
  return found->second(arguments);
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
