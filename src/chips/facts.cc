#include "chips/facts.h"

#include "base/error.h"

namespace fh {

const Facts::Argument& Facts::named(std::string_view name) const {
  for (const Argument& argument : arguments) {
    if (name == argument.name) return argument;
  }
  fail(ACLNN_ERR_INNER, "a chip rule asks for {}, which the operator did not record", name);
}

std::span<const Tensor> Facts::members(std::string_view name) const {
  const Argument& argument = named(name);
  return std::span(tensors).subspan(argument.first, argument.count);
}

const Tensor* Facts::find(std::string_view name) const {
  const std::span<const Tensor> found = members(name);
  return found.empty() ? nullptr : found.data();
}

const Tensor& Facts::operator[](std::string_view name) const {
  const Tensor* tensor = find(name);
  if (tensor == nullptr) fail(ACLNN_ERR_INNER, "a chip rule asks for {}, which is absent", name);
  return *tensor;
}

double Facts::option(std::string_view name) const {
  const std::optional<double> value = named(name).option;
  if (!value) fail(ACLNN_ERR_INNER, "a chip rule takes the tensor {} for an option", name);
  return *value;
}

std::string Facts::value_in_words(std::string_view name) const {
  if (const auto text = named(name).text) return fmt::format("\"{}\"", *text);
  const std::optional<double> value = named(name).option;
  return value ? fmt::format("{}", *value) : "null";
}

std::string described(const Tensor& tensor) {
  return fmt::format("{} {}{}{}", tensor.dtype, tensor.shape,
                     tensor.is_dense() ? "" : fmt::format(" with strides {}", tensor.strides),
                     tensor.is_nz()
                         ? fmt::format(" in NZ tiles {}, tagged {}", tensor.storage, tensor.format)
                         : "");
}

}  // namespace fh
