#include "support/calls.h"
#include "support/violations.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(RmsNorm);

// x * rstd * gamma for each value, and rstd for each row.
std::pair<std::vector<Sum>, std::vector<Sum>> normalized(const std::vector<double>& x,
                                                         const Data& gamma, double epsilon) {
  std::vector<Sum> values, inverses;
  for (int64_t first = 0; first < std::ssize(x); first += gamma.count()) {
    double squares = 0;
    for (int64_t i = 0; i < gamma.count(); ++i) squares += x[first + i] * x[first + i];
    inverses.emplace_back().add(1 /
                                std::sqrt(squares / static_cast<double>(gamma.count()) + epsilon));
    for (int64_t i = 0; i < gamma.count(); ++i)
      values.emplace_back().add(x[first + i] * inverses.back().value * gamma[i]);
  }
  return {values, inverses};
}

std::vector<double> sum_of(const Data& a, const Data& b) {
  std::vector<double> sum = a.values();
  for (int64_t i = 0; i < b.count(); ++i) sum[i] = static_cast<float>(sum[i] + b[i]);
  return sum;
}

TEST_P(RmsNorm, MatchesDoubles) {
  for_seeds(60, [](Random& random) {
    const aclDataType type = random.pick({ACL_FLOAT, ACL_FLOAT16, ACL_BF16});
    const bool adds = random.one_in(2), spans_two = random.one_in(4);
    const Shape shape{random.size(3), random.size(4), random.size(random.one_in(8) ? 2500 : 90)};
    const Data x1 = random.activations(type, shape),
               x2 = adds ? random.activations(type, shape) : Data();
    const Data gamma = random.activations(adds || random.one_in(2) ? type : ACL_FLOAT,
                                          Shape(shape.end() - (spans_two ? 2 : 1), shape.end()));
    const auto place = [&](const Data& data) {
      return spans_two ? Placed(data) : Placed::anyhow(data, random);
    };
    const Placed y = place(Data(type, shape)), sum = place(Data(type, shape)),
                 rstd = place(Data(ACL_FLOAT, {shape[0], spans_two ? 1 : shape[1], 1}));
    ASSERT_TRUE(
        succeeded(adds ? call(FOOTHILL_OP(aclnnAddRmsNorm), place(x1), place(x2), place(gamma),
                              1e-3, y, rstd, sum)
                       : call(FOOTHILL_OP(aclnnRmsNorm), place(x1), place(gamma), 1e-3, y, rstd)));
    const Data rounded(type, shape, sum_of(x1, x2));
    const auto [values, inverses] = normalized(rounded.values(), gamma, 1e-3);
    EXPECT_TRUE(near_sums(y.read(), values, 3e-6) && y.rest_is_untouched());
    EXPECT_TRUE(near_sums(rstd.read(), inverses, 3e-6));
    if (adds) {
      EXPECT_TRUE(same_codes(sum.read(), rounded));
    }
  });
}

Sum times(const Sum& sum, double factor) {
  return {sum.value * factor, sum.magnitude * std::abs(factor)};
}

struct NormQuantCall {
  Placed x1{ACL_FLOAT16, {2, 8}}, x2{ACL_FLOAT16, {2, 8}}, gamma{ACL_FLOAT16, {8}}, beta;
  std::array<Placed, 2> scales{Placed(ACL_FLOAT, {8})}, offsets;
  bool divides = true;
  std::array<Placed, 2> y{Data(ACL_INT8, {2, 8}, {7}), Placed(ACL_INT8, {2, 8})};
  Placed sum{ACL_FLOAT16, {2, 8}};

  Outcome run() const {
    if (beta == nullptr)
      return call(FOOTHILL_OP(aclnnAddRmsNormQuant), x1, x2, gamma, scales[0], scales[1],
                  offsets[0], offsets[1], -1, 1e-3, divides, y[0], y[1], sum);
    return call(FOOTHILL_OP(aclnnAddRmsNormQuantV2), x1, x2, gamma, scales[0], scales[1],
                offsets[0], offsets[1], beta, -1, 1e-3, divides, y[0], y[1], sum, nullptr);
  }
  bool wrote_nothing() const { return y[0].is_untouched() && sum.is_untouched(); }
};

TEST_P(RmsNorm, ItsQuantizingFormsMatchDoubles) {
  for_seeds(80, [](Random& random) {
    const int64_t rows = random.size(5), width = 2 * random.size(50), form = random.between(0, 2);
    const aclDataType type = random.pick({ACL_FLOAT16, ACL_BF16, form == 1 ? ACL_BF16 : ACL_FLOAT}),
                      code = random.pick({ACL_INT8, ACL_INT8, ACL_INT4, ACL_FLOAT8_E4M3FN});
    const Shape shape{rows, width};
    const bool is_dynamic = form == 1, adds = form != 2;
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const Data x1 = random.activations(type, shape),
               x2 = adds ? random.activations(type, shape) : Data(),
               gamma = random.activations(type, {width});
    const Data beta = adds && random.one_in(2) ? Data() : random.activations(type, {width});
    std::array<Data, 2> scales, offsets;
    for (int i = 0; i < 2; ++i) {
      scales[i] = random.uniform(is_dynamic ? type : ACL_FLOAT, {adds ? width : 1}, 0.1, 9);
      if (!is_dynamic) offsets[i] = random.uniform(ACL_INT32, scales[i].shape, -5, 5);
    }
    const NormQuantCall norm{place(x1),
                             place(x2),
                             place(gamma),
                             place(beta),
                             {place(scales[0]), place(scales[1])},
                             {place(offsets[0]), place(offsets[1])},
                             form == 0 && random.one_in(2),
                             {place(Data(code, shape)), place(Data(code, shape))},
                             place(Data(type, shape))};
    const std::array<Placed, 2> row_scales{place(Data(ACL_FLOAT, {rows})),
                                           place(Data(ACL_FLOAT, {rows}))};
    ASSERT_TRUE(succeeded(
        form == 0 ? norm.run()
        : !adds   ? call(FOOTHILL_OP(aclnnRmsNormQuant), norm.x1, norm.gamma, norm.beta,
                         norm.scales[0], norm.offsets[0], 1e-3, norm.y[0])
        : beta    ? call(FOOTHILL_OP(aclnnAddRmsNormDynamicQuantV2), norm.x1, norm.x2, norm.gamma,
                         norm.scales[0], norm.scales[1], norm.beta, 1e-3, nullptr, norm.y[0],
                         norm.y[1], norm.sum, row_scales[0], row_scales[1])
                  : call(FOOTHILL_OP(aclnnAddRmsNormDynamicQuant), norm.x1, norm.x2, norm.gamma,
                         norm.scales[0], norm.scales[1], 1e-3, norm.y[0], norm.y[1], norm.sum,
                         row_scales[0], row_scales[1])));
    if (adds) {
      EXPECT_TRUE(same_codes(norm.sum.read(), Data(type, shape, sum_of(x1, x2))));
    }

    for (int branch = 0; branch < (adds ? 2 : 1); ++branch) {
      std::vector<Sum> values = normalized(sum_of(x1, x2), gamma, 1e-3).first, peaks(rows);
      for (int64_t i = 0; i < rows * width; ++i) {
        if (beta) values[i].add(beta.cyclic(i));
        values[i] = times(values[i],
                          norm.divides ? 1 / scales[branch].cyclic(i) : scales[branch].cyclic(i));
        if (!is_dynamic) values[i].add(offsets[branch].cyclic(i));
        const Sum scale = times(values[i], 1 / reference::largest(code));
        peaks[i / width] = {std::max(peaks[i / width].value, std::abs(scale.value)),
                            std::max(peaks[i / width].magnitude, scale.magnitude)};
      }
      if (is_dynamic) {
        const Data given = row_scales[branch].read();
        EXPECT_TRUE(near_sums(given, peaks, 1e-5));
        for (int64_t i = 0; i < rows * width; ++i)
          values[i] = times(values[i], given[i / width] == 0 ? 0 : 1 / given[i / width]);
      }
      EXPECT_TRUE(rounds_sums(norm.y[branch].read(), values, 1e-5));
    }
  });
}

TEST(RmsNormErrors, NameTheArgumentAndTheFix) {
  expect_refusals<NormQuantCall>({
      {[](auto& c) {
         c.gamma = {ACL_FLOAT16, {2}};
       },
       {"gamma has shape [2]", "[8]"}},
      {[](auto& c) {
         c.x2 = {ACL_BF16, {2, 8}};
       },
       {"x2 has dtype BFLOAT16", "FLOAT16"}},
      {[](auto& c) {
         c.scales[0] = {ACL_FLOAT, {1}};
       },
       {"scales1 has shape [1]", "like gamma"}},
      {[](auto& c) {
         c.offsets[1] = {ACL_INT32, {8}};
       },
       {"zeroPoints2Optional", "scales2Optional is null"}},
      {[](auto& c) { c.scales[1] = c.scales[0], c.y[1] = {}; }, {"y2Out is null"}, 161001},
  });
}

CHIP_VIOLATIONS(norm, list) {
  add<NormQuantCall>(list, "a2", {.scales = {Placed(ACL_FLOAT, {8}), Placed(ACL_FLOAT16, {8})}},
                     {
                         {"x1",
                          [](auto& c) {
                            c.x1 = c.x2 = {ACL_FLOAT, {2, 8}}, c.gamma = {ACL_FLOAT, {8}},
                            c.sum = {ACL_FLOAT, {2, 8}};
                          }},
                         {"scales1",
                          [](auto& c) {
                            c.scales[0] = {ACL_BF16, {8}};
                          }},
                         {"scales2Optional",
                          [](auto& c) {
                            c.scales[1] = {ACL_BF16, {8}};
                          }},
                         {"zeroPoints1Optional",
                          [](auto& c) {
                            c.offsets[0] = {ACL_FLOAT, {8}};
                          }},
                         {"zeroPoints2Optional",
                          [](auto& c) {
                            c.offsets[1] = {ACL_FLOAT, {8}};
                          }},
                     });
  const auto add_types = [&](const char* argument, aclDataType x, aclDataType scale,
                             aclDataType offset) {
    list.push_back({"a2", argument, [=] {
                      return call(FOOTHILL_OP(aclnnRmsNormQuant), Placed(x, {2, 8}), Placed(x, {8}),
                                  Placed(x, {1, 8}), Placed(scale, {1}), Placed(offset, {1}), 1e-6,
                                  Placed(ACL_INT8, {2, 8}));
                    }});
  };
  add_types("x", ACL_FLOAT, ACL_FLOAT, ACL_INT8);
  add_types("scale", ACL_BF16, ACL_FLOAT, ACL_INT8);
  add_types("offset", ACL_BF16, ACL_BF16, ACL_INT32);
}

}  // namespace
