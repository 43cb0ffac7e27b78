// The bytes that a workload moves.
#pragma once

#include "probes.h"
#include "workloads.h"

namespace bench {

using foothill::Shape;
using foothill::Tensor;
using Tensors = std::vector<Tensor>;

inline int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }

inline std::vector<Bytes> bytes_of(const Tensors& tensors) {
  std::vector<Bytes> list;
  for (const Tensor& tensor : tensors) {
    if (tensor.data() != nullptr) list.push_back({tensor.data(), tensor.bytes()});
  }
  return list;
}

inline double size_of(const Tensors& tensors) {
  double total = 0;
  for (const Bytes& bytes : bytes_of(tensors)) total += static_cast<double>(bytes.size);
  return total;
}

inline Workload streaming(Job run, const Tensors& inputs, const Tensors& outputs) {
  const Traffic traffic{bytes_of(inputs), bytes_of(outputs)};
  return {std::move(run),
          [=](std::string_view /*tier*/) -> Limit {
            // The copies of the tensors keep their memory alive.
            return {memory_probe([traffic, inputs, outputs] { return Traffic(traffic); }), "stream",
                    size_of(inputs) + size_of(outputs)};
          },
          inputs};
}

}  // namespace bench
