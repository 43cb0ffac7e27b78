// The float side of the demo: data, reference arithmetic, and timing.
#pragma once

#include <functional>
#include <span>

#include "foothill/foothill.hpp"

namespace demo {

using foothill::Shape;
using foothill::Stream;
using foothill::Tensor;
using Floats = std::vector<float>;

// The feed-forward block of Llama 3.2 3B.
inline constexpr int64_t kHidden = 3072, kIntermediate = 8192;
inline constexpr int64_t kTokens = 512, kGroupSize = 128;

Floats gaussian(int64_t count, float deviation, unsigned seed);

// x [K] times weight [N, K].
Floats linear(std::span<const float> x, std::span<const float> weight);
// Swish of the first half times the second.
Floats swiglu(std::span<const float> row);
double relative_error(std::span<const float> actual, std::span<const float> exact);

Tensor to_device(Stream& stream, aclDataType type, const Shape& shape, const Floats& values);
Floats to_host(Stream& stream, const Tensor& tensor);

// The median of a few runs.
double seconds_for(Stream& stream, const std::function<void()>& job);

}  // namespace demo
