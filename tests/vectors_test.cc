#include "support/vectors.h"

#include "support/calls.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(KnownAnswers);

TEST_P(KnownAnswers, Swiglu) {
  for (const Json& entry : cases_in("dequant-swiglu-quant.json")) {
    SCOPED_TRACE(entry.at("name").get<std::string>());
    const Json &options = entry.at("attributes"), &expected = entry.at("expected");
    const auto input = [&](const char* name) {
      return data_of(entry.at("inputs").value(name, Json()));
    };
    const Shape shape = expected.at("yShape");
    std::string quant_mode = options.at("quantMode"), round_mode = options.at("roundMode");
    const SwigluCall swiglu{input("x"),
                            input("weightScale"),
                            input("activationScale"),
                            input("bias"),
                            input("quantScale"),
                            input("quantOffset"),
                            input("groupIndex"),
                            options.at("activateLeft"),
                            quant_mode.data(),
                            options.at("dstType"),
                            round_mode.data(),
                            options.at("activateDim"),
                            options.at("swigluMode"),
                            options.at("clampLimit"),
                            options.at("gluAlpha"),
                            options.at("gluBias"),
                            {options.at("dstType").get<aclDataType>(), shape},
                            {ACL_FLOAT, {shape.begin(), shape.end() - 1}}};
    ASSERT_TRUE(succeeded(swiglu.run()));
    const int64_t rows = expected.at("rowsWritten");
    std::vector<uint64_t> codes = swiglu.y.read().codes, wanted = expected.at("yCodes");
    codes.resize(rows * shape.back());
    wanted.resize(codes.size());
    EXPECT_EQ(codes, wanted);
    if (expected.contains("yPacked")) {
      EXPECT_EQ(swiglu.y.bytes(), expected.at("yPacked").get<std::vector<uint8_t>>());
    }
    const Json& scales = expected.at("scale");
    EXPECT_TRUE(swiglu.scale.rest_is_untouched(scales.is_null() ? 0 : rows));
    for (int64_t row = 0; !scales.is_null() && row < rows; ++row)
      EXPECT_NEAR(swiglu.scale.read()[row], scales[row], scales[row].get<double>() * 1e-5);
  }
}

TEST_P(KnownAnswers, WeightLayouts) {
  for (const Json& entry : cases_in("weight-layouts.json")) {
    SCOPED_TRACE(entry.at("name").get<std::string>());
    const auto described = [&](const Placed& memory, const Json& tensor) {
      return memory.with([&](View& view) {
        view = {type_named(tensor.at("dtype")),
                tensor.at("view_shape"),
                tensor.at("strides"),
                tensor.at("offset"),
                tensor.at("format"),
                tensor.at("storage_shape")};
      });
    };
    const Json& input = entry.at("input");
    const std::vector<uint8_t> expected = bytes_of_hex(entry.at("expected_hex"));
    const Placed source = described(
        Data(type_named(input.at("dtype")), input.at("view_shape"), entry.at("values")), input);
    const Placed target =
        described(Data(ACL_UINT8, {std::ssize(expected)}, {0xA5}), entry.at("output"));
    ASSERT_TRUE(succeeded(entry.at("op") == "aclnnNpuFormatCast"
                              ? call(FOOTHILL_OP(aclnnNpuFormatCast), source, target)
                              : PackCall{source, target}.run()));
    EXPECT_EQ(target.bytes(), expected);
  }
}

TEST_P(KnownAnswers, DualLevelMatmul) {
  for (const Json& entry : cases_in("dual-level.json", "matmul")) {
    SCOPED_TRACE(entry.at("name").get<std::string>());
    const auto input = [&](const char* name, aclDataType type = ACL_DT_UNDEFINED) {
      return data_of(entry.at("inputs").at(name), type);
    };
    const int64_t n = entry.at("n"), k = entry.at("k"), blocks = (k + 31) / 32;
    const Data tiles = input("x2_nz"), out = data_of(entry.at("expected").at("out"));
    const Placed x2 = Placed(tiles).with([&](View& view) {
      view = {ACL_INT8, {n, k / 2}, {k / 2, 1}, 0, ACL_FORMAT_FRACTAL_NZ, tiles.shape};
    });
    const DualLevelCall matmul{input("x1", ACL_FLOAT4_E2M1),
                               x2,
                               input("x1_level0"),
                               input("x2_level0"),
                               input("x1_level1", ACL_FLOAT8_E8M0),
                               input("x2_level1", ACL_FLOAT8_E8M0),
                               input("bias"),
                               {out.type, out.shape}};
    ASSERT_TRUE(succeeded(matmul.run()));
    const Data values = data_of(entry.at("expected").at("value")),
               bounds = data_of(entry.at("expected").at("bound"));
    std::vector<Sum> expected(out.count());
    for (int64_t i = 0; i < out.count(); ++i)
      expected[i] = {std::isfinite(out[i]) ? values[i] : out[i], bounds[i]};
    EXPECT_TRUE(near_sums(matmul.out.read(), expected, static_cast<double>(blocks + 20) * 0x1p-24));
  }
}

TEST_P(KnownAnswers, DualLevelQuantizer) {
  for (const Json& entry : cases_in("dual-level.json", "quant")) {
    SCOPED_TRACE(entry.at("name").get<std::string>());
    const Json& expected = entry.at("expected");
    std::string round_mode = entry.at("round_mode");
    DualLevelQuantCall quantizer = DualLevelQuantCall::of(data_of(entry.at("inputs").at("x")));
    quantizer.smoothing = data_of(entry.at("inputs").at("smooth"));
    quantizer.round_mode = round_mode.data();
    ASSERT_TRUE(succeeded(quantizer.run()));
    EXPECT_TRUE(same_codes(quantizer.y.read(), data_of(expected.at("y"), ACL_FLOAT4_E2M1)));
    EXPECT_TRUE(same_codes(quantizer.level0.read(), data_of(expected.at("level0"))));
    EXPECT_TRUE(
        same_codes(quantizer.level1.read(), data_of(expected.at("level1"), ACL_FLOAT8_E8M0)));
  }
}

}  // namespace
