#include "chips/facts.h"

#include "base/error.h"

namespace fh {

const Tensor* Facts::find(std::string_view name) const {
  for (const Tensor& tensor : tensors) {
    if (name == tensor.name) return &tensor;
  }
  return nullptr;
}

double Facts::option(std::string_view name) const {
  for (const auto& [option_name, value] : options) {
    if (name == option_name) return value;
  }
  fail(ACLNN_ERR_INNER, "a chip rule asks for {}, which the operator did not record", name);
}

std::string Facts::describe(std::string_view name) const {
  for (const auto& [option_name, value] : options) {
    if (name == option_name) return fmt::format("{}", value);
  }
  const Tensor* tensor = find(name);
  if (tensor == nullptr) return "null";
  return fmt::format("{} {}{}{}", tensor->dtype, tensor->shape,
                     tensor->is_dense() ? "" : fmt::format(" with strides {}", tensor->strides),
                     tensor->is_nz() ? fmt::format(" in NZ tiles {}", tensor->storage) : "");
}

}  // namespace fh
