#include "expert_layer.h"

#include <bit>
#include <cstring>
#include <memory>
#include <random>
#include <set>

#include "data.h"
#include "traffic.h"

namespace bench {
namespace {

using foothill::TensorList;

// Every expert has the same values, in memory of its own.
Tensor for_each_expert(const Tensor& one, int64_t tile_width = 0) {
  Shape shape = one.shape();
  shape.insert(shape.begin(), kExperts);
  const Tensor source = copy_of(one, tile_width);
  Tensor stack =
      tile_width == 0 ? Tensor(one.dtype(), shape) : Tensor::nz(one.dtype(), shape, tile_width);
  for (int64_t expert = 0; expert < kExperts; ++expert)
    std::memcpy(static_cast<char*>(stack.data()) + expert * source.bytes(), source.data(),
                source.bytes());
  return stack;
}

// In the layouts that vllm-ascend gives them.
struct Projection {
  Projection(ExpertScheme scheme, int64_t n, int64_t k) {
    if (scheme == ExpertScheme::kW8A8) {
      weight = for_each_expert(heavy_tailed(ACL_INT8, {k, n}, 20), 32);
      scale = for_each_expert(scales(ACL_FLOAT, {n}, 0.001F));
    } else if (scheme == ExpertScheme::kW4A8) {
      weight = for_each_expert(heavy_tailed(ACL_INT4, {k, n}, 1.5), 64);
      scale =
          for_each_expert({ACL_INT64, {n}, std::vector<int64_t>(n, std::bit_cast<int32_t>(0.01F))});
      bias = for_each_expert(scales(ACL_FLOAT, {n}, 0.1F));
    } else if (scheme == ExpertScheme::kW4A16) {
      weight = for_each_expert(heavy_tailed(ACL_INT4, {k, n}, 1.5));
      antiquant_scale = for_each_expert(scales(ACL_BF16, {k / 32, n}, 0.01F));
    } else {
      weight = for_each_expert(heavy_tailed(ACL_FLOAT4_E2M1, {n, k}, 1.5)).transposed();
      scale = for_each_expert(exponents({n, k / 64, 2}))
                  .view({kExperts, k / 64, n, 2}, {n * k / 32, 2, k / 32, 1});
    }
  }

  void add_bytes_of(int64_t expert, std::vector<Bytes>& bytes) const {
    for (const Bytes& all : bytes_of({weight, scale, antiquant_scale, bias}))
      bytes.push_back(
          {static_cast<char*>(all.data) + expert * (all.size / kExperts), all.size / kExperts});
  }

  void multiply(const Tensor& x, const Tensor& x_scale, const Tensor& counts,
                const Tensor& out) const {
    shared_stream().run(FOOTHILL_OP(aclnnGroupedMatmulV5), TensorList(x), TensorList(weight),
                        TensorList(bias), TensorList(scale), nullptr, TensorList(antiquant_scale),
                        nullptr, TensorList(x_scale), counts, nullptr, nullptr, nullptr, 2, 0, 1, 0,
                        nullptr, TensorList(out), nullptr, nullptr);
  }

  Tensor weight, scale, antiquant_scale, bias;
};

class ExpertLayer {
 public:
  ExpertLayer(ExpertScheme scheme, int64_t tokens)
      : scheme_(scheme),
        gate_up_(scheme, 2 * kInside, kHidden),
        down_(scheme, kHidden, kInside),
        x_(activations(ACL_BF16, {tokens, kHidden})),
        weights_(ACL_BF16, {tokens, kChosen}),
        experts_(ACL_INT32, {tokens, kChosen}),
        index_(ACL_INT32, {tokens * kChosen}),
        results_(ACL_BF16, {tokens * kChosen, kHidden}),
        y_(ACL_BF16, {tokens, kHidden}) {
    const int64_t rows = tokens * kChosen;
    const bool is_mx = scheme == ExpertScheme::kMxFp4, is_float = scheme == ExpertScheme::kW4A16;
    const aclDataType type = is_mx ? ACL_FLOAT4_E2M1 : is_float ? ACL_BF16 : ACL_INT8;
    const auto row_scales = [&](int64_t width) {
      return is_float ? Tensor()
             : is_mx  ? Tensor(ACL_FLOAT8_E8M0, {rows, width / 64, 2})
                      : Tensor(ACL_FLOAT, {rows});
    };
    sorted_ = {type, {rows, kHidden}}, sorted_scales_ = row_scales(kHidden);
    gated_ = {type, {rows, kInside}}, gated_scales_ = row_scales(kInside);
    if (is_float) both_ = {ACL_BF16, {rows, 2 * kInside}};
    for (const std::vector<float>& values : router_logits(tokens)) {
      logits_.emplace_back(ACL_BF16, Shape{tokens, kExperts});
      shared_stream().run(FOOTHILL_OP(aclnnCast), Tensor(ACL_FLOAT, {tokens, kExperts}, values),
                          ACL_BF16, logits_.back());
      choose(logits_.back());
      const std::vector<int32_t> chosen = experts_.download<int32_t>();
      std::vector<Bytes>& bytes = traffic_.emplace_back().inputs;
      for (const int32_t expert : std::set(chosen.begin(), chosen.end())) {
        gate_up_.add_bytes_of(expert, bytes);
        down_.add_bytes_of(expert, bytes);
      }
    }
  }

  void run() {
    foothill::Stream& stream = shared_stream();
    choose(logits_[++turn_ % logits_.size()]);
    const bool is_mx = scheme_ == ExpertScheme::kMxFp4, is_float = scheme_ == ExpertScheme::kW4A16;
    stream.run(FOOTHILL_OP(aclnnMoeInitRoutingV3), x_, experts_, nullptr, nullptr, -1, -1, kExperts,
               0, 1, true,
               is_float ? -1
               : is_mx  ? 9
                        : 1,
               nullptr, 0, sorted_, index_, counts_, sorted_scales_);
    if (is_float) {
      gate_up_.multiply(sorted_, {}, counts_, both_);
      stream.run(FOOTHILL_OP(aclnnSwiGlu), both_, -1, gated_);
    } else {
      stream.run(FOOTHILL_OP(aclnnGroupedMatmulSwigluQuantV2), sorted_, TensorList(gate_up_.weight),
                 TensorList(gate_up_.scale), TensorList(gate_up_.bias), nullptr, sorted_scales_,
                 nullptr, counts_, is_mx ? 2 : 0, 0, is_mx ? 2 : 0, 1, nullptr, gated_,
                 gated_scales_);
    }
    down_.multiply(gated_, gated_scales_, counts_, results_);
    stream.run(FOOTHILL_OP(aclnnMoeTokenUnpermute), results_, index_, weights_, false, nullptr, y_);
  }

  const Traffic& next_traffic() { return traffic_[++turn_ % traffic_.size()]; }
  double mean_bytes() const {
    double total = 0;
    for (const Traffic& each : traffic_) {
      for (const Bytes& bytes : each.inputs) total += static_cast<double>(bytes.size);
    }
    return total / static_cast<double>(traffic_.size());
  }

 private:
  void choose(const Tensor& logits) const {
    shared_stream().run(FOOTHILL_OP(aclnnMoeGatingTopK), logits, nullptr, kChosen, 1, 1, 0, 0, 0,
                        false, 1.0, 1e-20, weights_, experts_, nullptr);
  }

  ExpertScheme scheme_;
  Projection gate_up_, down_;
  Tensor x_, weights_, experts_, index_, results_, y_, counts_{ACL_INT64, {kExperts}};
  Tensor sorted_, sorted_scales_, both_, gated_, gated_scales_;
  Tensors logits_;
  std::vector<Traffic> traffic_;
  size_t turn_ = 0;
};

Job dense_projection(ExpertScheme scheme, Size size) {
  if (scheme == ExpertScheme::kW8A8) return int8_matmul(size, 32, false).run;
  if (scheme == ExpertScheme::kMxFp4) return mx_matmul(size, ACL_FLOAT4_E2M1, 0, true).run;
  if (scheme == ExpertScheme::kW4A8) return w4a8_matmul(size, size.k).run;
  return weight_quant_matmul(size, {.tile_width = 0, .group_size = 32}).run;
}

}  // namespace

std::vector<std::vector<float>> router_logits(int64_t tokens) {
  constexpr int kTurns = 48;
  std::mt19937 engine(1);
  std::normal_distribution<float> normal;
  std::vector<std::vector<float>> turns(tokens > 16 ? 2 : kTurns);
  for (std::vector<float>& logits : turns) {
    std::vector<float> liking(kExperts);
    for (float& each : liking) each = normal(engine) / 2;
    for (int64_t i = 0; i < tokens * kExperts; ++i)
      logits.push_back(liking[i % kExperts] + normal(engine));
  }
  return turns;
}

std::vector<int32_t> chosen_experts(const std::vector<float>& logits) {
  std::vector<int32_t> chosen, order(kExperts);
  for (size_t first = 0; first < logits.size(); first += kExperts) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(),
                      [&](int32_t expert) { return logits[first + expert]; });
    chosen.insert(chosen.end(), order.begin(), order.begin() + kChosen);
  }
  return chosen;
}

Workload expert_layer(ExpertScheme scheme, int64_t tokens) {
  const auto layer = std::make_shared<ExpertLayer>(scheme, tokens);
  const auto limit = [=](std::string_view /*tier*/) -> Limit {
    if (tokens <= 16)
      return {memory_probe([=] { return layer->next_traffic(); }), "read", layer->mean_bytes()};
    // The dense matmuls use one weight again and again, so theirs is in a cache.
    const int64_t rows = tokens * kChosen / kExperts;
    const Job up = dense_projection(scheme, {rows, 2 * kInside, kHidden}),
              down = dense_projection(scheme, {rows, kHidden, kInside});
    return {[=] {
              for (int64_t expert = 0; expert < kExperts; ++expert) up(), down();
            },
            "dense", 6.0 * static_cast<double>(tokens * kChosen * kHidden * kInside)};
  };
  return {[=] { layer->run(); }, limit, {}};
}

}  // namespace bench
