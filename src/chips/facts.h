// What a chip's rules may ask about a call, which has already passed the operator's own checks.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

namespace fh {

// A name that the call did not record is an internal error, so a mistyped one cannot pass.
struct Facts {
  struct Argument {
    const char* name;
    size_t first, count;  // In `tensors`.
    std::optional<double> option;
    std::optional<std::string_view> text;
  };

  std::vector<Tensor> tensors;  // The present ones.
  std::vector<Argument> arguments;

  // Empty for an absent tensor or an option.
  std::span<const Tensor> members(std::string_view name) const;
  // Null for an absent tensor; a list's first member.
  const Tensor* find(std::string_view name) const;
  const Tensor& operator[](std::string_view name) const;
  double option(std::string_view name) const;
  // Of an option, with text in quotes, or of an absent tensor.
  std::string value_in_words(std::string_view name) const;

 private:
  const Argument& named(std::string_view name) const;
};

std::string described(const Tensor& tensor);

}  // namespace fh
