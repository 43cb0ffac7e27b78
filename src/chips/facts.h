// What a chip's rules may ask about a call, which has already passed the operator's own checks.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensor/tensor.h"

namespace fh {

struct Facts {
  std::vector<Tensor> tensors;
  std::vector<std::pair<const char*, double>> options;

  // Null for an absent tensor, or one that this version of the operator lacks.
  const Tensor* find(std::string_view name) const;
  const Tensor& operator[](std::string_view name) const { return *find(name); }
  double option(std::string_view name) const;
  // The argument's value, for a message.
  std::string describe(std::string_view name) const;
};

}  // namespace fh
