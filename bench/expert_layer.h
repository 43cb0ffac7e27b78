// One layer of Qwen3-30B-A3B, as Foothill's cases and the peers' share it.
#pragma once

#include <cstdint>
#include <vector>

namespace bench {

inline constexpr int64_t kExperts = 128, kChosen = 8, kHidden = 2048, kInside = 768;

// The router's logits [tokens, experts] for some turns. Some experts are liked far more than
// others, and each turn likes other ones, so that no weight is still in a cache.
std::vector<std::vector<float>> router_logits(int64_t tokens);
// [tokens, kChosen].
std::vector<int32_t> chosen_experts(const std::vector<float>& logits);

}  // namespace bench
