// A mixture of experts, from the router's logits to the sum for each token.
#pragma once

#include "host.h"

namespace demo {

inline constexpr int64_t kExperts = 16, kChosen = 2;

struct ExpertReport {
  double error, seconds;
  int64_t least_load, most_load;
};

ExpertReport run_expert_layer(Stream& stream, const Floats& tokens);

}  // namespace demo
