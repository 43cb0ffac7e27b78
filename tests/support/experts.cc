#include "support/experts.h"

#include <bit>
#include <numeric>

namespace support {
namespace {

// Floats of ten fraction bits, as the low halves of 64-bit words.
Data as_words(const Data& floats) {
  Data words(ACL_INT64, floats.shape);
  for (int64_t i = 0; i < words.count(); ++i)
    words.codes[i] = std::bit_cast<uint32_t>(static_cast<float>(floats[i]));
  return words;
}

}  // namespace

Experts::Experts(Random& random, ExpertForm form, int64_t experts, int64_t m, int64_t n, int64_t k)
    : out_type(random.pick({ACL_FLOAT16, ACL_BF16})), experts_(experts), m_(m), n_(n), k_(k) {
  using enum ExpertForm;
  if (form == kFloat) {
    out_type = random.pick({ACL_FLOAT16, ACL_BF16, ACL_FLOAT});
    x = random.activations(out_type, {m, k});
    weight = random.activations(out_type, {experts, k, n}, 0.1);
    x_values_ = x.values(), weight_values_ = weight.values();
  } else if (form == kW8A16 || form == kW4A16 || form == kFp4A16) {
    make_weight_only(random, form);
  } else {
    form < kFp8 ? make_integers(random, form) : make_small_floats(random, form);
  }
  if (x.type == out_type && random.one_in(2))
    bias = random.activations(out_type == ACL_FLOAT16 ? out_type : ACL_FLOAT, {experts, n});
}

void Experts::scale_weight(const std::function<double(int64_t, int64_t, int64_t)>& factor) {
  for (int64_t i = 0; i < std::ssize(weight_values_); ++i)
    weight_values_[i] *= factor(i / (k_ * n_), i / n_ % k_, i % n_);
}

void Experts::make_integers(Random& random, ExpertForm form) {
  using enum ExpertForm;
  x = random.any_codes(form == kW4A4 ? ACL_INT4 : ACL_INT8, {m_, k_});
  weight =
      random.any_codes(form == kW4A8 || form == kW4A4 ? ACL_INT4 : ACL_INT8, {experts_, k_, n_});
  x_values_ = x.values(), weight_values_ = weight.values();
  if (form == kRaw) {
    out_type = ACL_INT32;
    return;
  }
  const int64_t groups = form == kW4A8 && k_ % 64 == 0 && random.one_in(2) ? k_ / 32 : 1;
  const Data values = random.uniform(
      ACL_BF16, groups > 1 ? Shape{experts_, groups, n_} : Shape{experts_, n_}, 0.001, 0.004);
  scale = form == kW4A8 ? as_words(values)
                        : Data(random.pick({ACL_FLOAT, ACL_BF16}), values.shape, values.values());
  scale_weight([&](int64_t e, int64_t k, int64_t n) {
    return values[(e * groups + k / (k_ / groups)) * n_ + n];
  });
  token_scale = random.uniform(ACL_FLOAT, {m_}, 0.01, 0.03);
  if (form != kW4A8) return;
  for (double& value : x_values_) value -= 8;
  bias = random.activations(ACL_FLOAT, {experts_, n_});
  bias_is_inner_ = true;
}

void Experts::make_weight_only(Random& random, ExpertForm form) {
  using enum ExpertForm;
  x = random.activations(out_type, {m_, k_});
  weight = random.any_codes(form == kW8A16   ? ACL_INT8
                            : form == kW4A16 ? ACL_INT4
                                             : ACL_FLOAT4_E2M1,
                            {experts_, k_, n_});
  x_values_ = x.values(), weight_values_ = weight.values();
  const bool is_grouped = form == kFp4A16 || (form == kW4A16 && k_ % 32 == 0);
  const int64_t groups = is_grouped ? (k_ + 31) / 32 : 1;
  const Shape shape = is_grouped ? Shape{experts_, groups, n_} : Shape{experts_, n_};
  const auto entry = [&](int64_t e, int64_t k, int64_t n) {
    return (e * groups + (is_grouped ? k / 32 : 0)) * n_ + n;
  };
  antiquant_scale = form == kFp4A16 ? random.codes_between(ACL_FLOAT8_E8M0, shape, 120, 126)
                                    : random.uniform(out_type, shape, 0.002, 0.02);
  if (form != kFp4A16 && random.one_in(2)) {
    antiquant_offset =
        random.fill(out_type, shape, [&] { return static_cast<double>(random.between(-3, 3)); });
    for (int64_t i = 0; i < weight.count(); ++i)
      weight_values_[i] += antiquant_offset[entry(i / (k_ * n_), i / n_ % k_, i % n_)];
  }
  scale_weight([&](int64_t e, int64_t k, int64_t n) { return antiquant_scale[entry(e, k, n)]; });
}

void Experts::make_small_floats(Random& random, ExpertForm form) {
  using enum ExpertForm;
  const aclDataType bytes = form == kFp8
                                ? random.pick({ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2, ACL_HIFLOAT8})
                                : ACL_FLOAT8_E4M3FN;
  x = random.activations(form == kMxFp4 ? ACL_FLOAT4_E2M1 : bytes, {m_, k_});
  weight = random.activations(form >= kMxFp4 ? ACL_FLOAT4_E2M1 : bytes, {experts_, k_, n_});
  x_values_ = x.values(), weight_values_ = weight.values();
  if (form == kFp8) {
    scale = random.uniform(ACL_FLOAT, {experts_, n_}, 0.01, 0.04);
    token_scale = random.uniform(ACL_FLOAT, {m_}, 0.5, 2);
    return scale_weight([&](int64_t e, int64_t /*k*/, int64_t n) { return scale[e * n_ + n]; });
  }
  const int64_t pairs = (k_ + 63) / 64;
  const Data exponents = random.codes_between(ACL_FLOAT8_E8M0, {experts_, pairs, n_, 2}, 121, 125);
  (form == kFp4A8 ? antiquant_scale : scale) = exponents;
  token_scale = random.codes_between(ACL_FLOAT8_E8M0, {m_, pairs, 2}, 124, 128);
  scale_weight([&](int64_t e, int64_t k, int64_t n) {
    return exponents[((e * pairs + k / 64) * n_ + n) * 2 + k / 32 % 2];
  });
  for (int64_t i = 0; i < x.count(); ++i)
    x_values_[i] *= token_scale[i / k_ * pairs * 2 + i % k_ / 32];
}

std::vector<Sum> Experts::product(const std::vector<int64_t>& counts) const {
  std::vector<Sum> sums;
  for (int64_t e = 0, row = 0; e < experts_; ++e) {
    for (const int64_t end = row + counts[e]; row < end; ++row) {
      const double factor = token_scale.type == ACL_FLOAT ? token_scale[row] : 1;
      for (int64_t n = 0; n < n_; ++n) {
        Sum& sum = sums.emplace_back();
        for (int64_t k = 0; k < k_; ++k) {
          sum.add(x_values_[row * k_ + k] * weight_values_[(e * k_ + k) * n_ + n] * factor);
          if (offset) sum.add(x[row * k_ + k] * offset[e * n_ + n] * factor);
        }
        if (bias) sum.add(bias[e * n_ + n] * (bias_is_inner_ ? factor : 1));
      }
    }
  }
  return sums;
}

Placed Experts::placed_weight(const Data& weight, Random& random, bool must_tile) {
  const int bits = reference::bits_of(weight.type);
  const bool transposed = random.one_in(3);
  const Data stored = transposed ? weight.transposed() : weight;
  Placed placed = must_tile || random.one_in(2) ? Placed::nz(stored, 256 / bits) : Placed(stored);
  if (weight.type == ACL_INT4 && stored.size(-1) % 8 == 0 && random.one_in(2))
    placed = placed.carried_in(ACL_INT32);
  return transposed ? placed.transposed() : placed;
}

std::vector<int64_t> random_counts(Random& random, int64_t experts, int64_t rows) {
  std::vector<int64_t> counts(experts);
  for (int64_t left = random.one_in(3) ? random.between(0, rows) : rows; left > 0;) {
    const int64_t taken = random.between(1, left);
    counts[random.between(0, experts - 1)] += taken;
    left -= taken;
  }
  return counts;
}

Data group_list(const std::vector<int64_t>& counts, int64_t type) {
  Data list(ACL_INT64, type == 2 ? Shape{std::ssize(counts), 2} : Shape{std::ssize(counts)});
  if (type == 0) std::partial_sum(counts.begin(), counts.end(), list.codes.begin());
  if (type == 1) std::copy(counts.begin(), counts.end(), list.codes.begin());
  for (size_t e = 0, next = 0; type == 2 && e < counts.size(); ++e) {
    if (counts[e] == 0) continue;
    list.codes[next++] = e;
    list.codes[next++] = counts[e];
  }
  return list;
}

Data first_rows(const Data& data, int64_t rows) {
  Shape shape = data.shape;
  shape[0] = rows;
  Data part(data.type, shape);
  std::copy_n(data.codes.begin(), part.count(), part.codes.begin());
  return part;
}

}  // namespace support
