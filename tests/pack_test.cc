#include "support/calls.h"
#include "support/violations.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Pack);

Data packed_codes(const Data& weight) {
  Data codes(weight.type == ACL_INT32 ? ACL_INT4 : ACL_FLOAT4_E2M1, weight.shape);
  for (int64_t i = 0; i < weight.count(); ++i)
    codes.codes[i] = reference::pack_code(weight.type, weight.codes[i]);
  return codes;
}

TEST_P(Pack, EveryLayoutHasExactBytes) {
  for_seeds(300, [](Random& random) {
    const aclDataType type = random.pick({ACL_INT32, ACL_FLOAT});
    const bool carrier = random.one_in(2), wide = random.one_in(20);
    const int64_t width = random.pick({0, 16, 32, 64});
    Shape shape{random.size(wide ? 18 : 50, 16),
                (carrier ? 8 : 2) * random.size((wide ? 9000 : 200) / (carrier ? 8 : 2), 8)};
    if (random.one_in(3)) shape.insert(shape.begin(), random.between(1, 3));
    const Data weight =
        random.one_in(4) ? random.any_codes(type, shape) : random.uniform(type, shape, -8.9, 7.9);
    const Data expected = packed_codes(weight), junk = random.any_codes(expected.type, shape);

    PackCall pack;
    pack.weight = random.one_in(4) ? Placed::nz(weight, random.pick({8, 16, 32}))
                                   : Placed::anyhow(weight, random);
    pack.packed = width != 0 ? Placed::nz(junk, width)
                  : carrier  ? Placed(junk)
                             : Placed::anyhow(junk, random);
    if (carrier) pack.packed = pack.packed.carried_in(type);
    const Outcome outcome = pack.run();
    ASSERT_TRUE(succeeded(outcome));
    EXPECT_EQ(outcome.workspace, 0);
    EXPECT_TRUE(same_codes(pack.packed.read(), expected));
    EXPECT_TRUE(width != 0 ? pack.packed.padding_is_zero() : pack.packed.rest_is_untouched());
  });
}

TEST_P(Pack, OtherDescriptionsOfTheSameBytes) {
  Random random(1);
  const Data weight = random.uniform(ACL_INT32, {19, 72}, -8.9, 7.9),
             junk = random.any_codes(ACL_INT4, weight.shape);
  const auto flat = [](View& view) { view.storage = {reference::count_of(view.storage)}; };
  const std::vector<Placed> outputs = {
      Placed::nz(junk, 64).with(flat),
      Placed::nz(junk, 64).carried_in(ACL_INT32).with(flat),
      Placed::nz(junk, 16).with(flat).with_format(ACL_FORMAT_FRACTAL_NZ_C0_16),
      Placed::nz(junk, 16).carried_in(ACL_INT32).with_format(ACL_FORMAT_FRACTAL_NZ_C0_2),
      Placed::nz(junk, 32).carried_in(ACL_INT32).with_format(ACL_FORMAT_FRACTAL_NZ_C0_4),
      Placed::nz(junk, 32).carried_in(ACL_INT32).with([](View& view) { view.storage.back() = 32; }),
      Placed::nz(junk, 32).with([](View& view) {
        view.shape = {19, 9}, view.strides = {9, 1};
      }),
  };
  for (const Placed& packed : outputs) {
    ASSERT_TRUE(succeeded(PackCall{weight, packed}.run()));
    EXPECT_TRUE(same_codes(packed.read(), packed_codes(weight)));
    EXPECT_TRUE(packed.padding_is_zero());
  }
}

TEST_P(Pack, WritesEveryOtherWordOfAStridedCarrier) {
  const Placed words = Placed::strided(Data(ACL_INT32, {2, 2}), {5, 2}, 1);
  ASSERT_TRUE(succeeded(PackCall{Data(ACL_INT32, {2, 16}, {1, 2, 3}), words}.run()));
  EXPECT_EQ(words.read().codes,
            (std::vector<uint64_t>{0x21321321, 0x13213213, 0x32132132, 0x21321321}));
  EXPECT_TRUE(words.rest_is_untouched());
}

TEST_P(Pack, FloatsOffTheGridAreCut) {
  const PackCall pack{
      Data(ACL_FLOAT, {1, 10}, {1.25, 5, 7, 0.75, 8, INFINITY, NAN, -0.75, -0.0, -7}),
      {ACL_FLOAT4_E2M1, {1, 10}}};
  ASSERT_TRUE(succeeded(pack.run()));
  EXPECT_EQ(pack.packed.read().codes, (std::vector<uint64_t>{2, 6, 7, 0, 0, 0, 0, 0, 8, 15}));
}

TEST_P(Pack, ThreadsChangeNothing) {
  Random random(1);
  const Data weight = random.any_codes(ACL_INT32, {301, 1030});
  expect_same_for_any_thread_count([&] {
    const PackCall pack{weight, Placed::nz(Data(ACL_INT4, weight.shape), 64)};
    EXPECT_TRUE(succeeded(pack.run()));
    return pack.packed.bytes();
  });
}

TEST(PackErrors, NameTheArgumentAndTheFix) {
  static const auto tiled = [](int64_t width) {
    return Placed::nz(Data(ACL_INT4, {3, 16}), width);
  };
  expect_refusals<PackCall>({
      {[](auto& c) { c.weight = {}; }, {"weight is null"}, 161001},
      {[](auto& c) { c.packed = {}; }, {"weightInt4Pack is null"}, 161001},
      {[](auto& c) {
         c.weight = {ACL_INT32, {48}};
       },
       {"weight has rank 1", "2 to 3"}},
      {[](auto& c) {
         c.weight = {ACL_INT32, {1, 1, 3, 16}};
       },
       {"weight has rank 4"}},
      {[](auto& c) {
         c.packed = {ACL_INT4, {48}};
       },
       {"weightInt4Pack has rank 1"}},
      {[](auto& c) {
         c.weight = {ACL_INT8, {3, 16}};
       },
       {"weight has dtype INT8", "INT32 or FLOAT"}},
      {[](auto& c) {
         c.packed = {ACL_FLOAT4_E2M1, {3, 16}};
       },
       {"weightInt4Pack has dtype FLOAT4_E2M1", "INT4 or INT32"}},
      {[](auto& c) {
         c.packed = {ACL_INT4, {3, 2}};
       },
       {"weightInt4Pack has shape [3, 2]", "[3, 16]"}},
      {[](auto& c) {
         c.packed = {ACL_INT32, {3, 16}};
       },
       {"weightInt4Pack has shape [3, 16]", "[3, 2]"}},
      {[](auto& c) {
         c = {{ACL_INT32, {3, 17}}, {ACL_INT4, {3, 17}}};
       },
       {"weight has shape [3, 17]", "multiple of 2"}},
      {[](auto& c) {
         c = {{ACL_INT32, {3, 12}}, {ACL_INT32, {3, 1}}};
       },
       {"weight has shape [3, 12]", "multiple of 8"}},
      {[](auto& c) {
         c = {{ACL_INT32, {0, 16}}, {ACL_INT4, {0, 16}}};
       },
       {"weight is empty"}},
      {[](auto& c) { c.weight = c.weight.with_format(ACL_FORMAT_NC1HWC0); },
       {"weight has format NC1HWC0", "ND"}},
      {[](auto& c) { c.packed = tiled(8); }, {"weightInt4Pack", "8 wide", "16, 32 or 64"}},
      {[](auto& c) { c.packed = tiled(32).with_format(ACL_FORMAT_FRACTAL_NZ_C0_16); },
       {"weightInt4Pack", "FRACTAL_NZ_C0_32 (51)"}},
      {[](auto& c) { c.packed = tiled(64).with([](View& v) { v.storage[1] = 2; }); },
       {"weightInt4Pack", "[1, 2, 16, 64]", "[1, 1, 16, 64]"}},
      {[](auto& c) { c.packed = tiled(64).with([](View& v) { v.strides[0] = 32; }); },
       {"weightInt4Pack", "strides [32, 1]", "dense"}},
      {[](auto& c) {
         c.packed =
             c.packed.with_format(ACL_FORMAT_FRACTAL_NZ).with([](View& v) { v.storage = v.shape; });
       },
       {"weightInt4Pack", "[1, 1, 16, 64]", "ND (2)"}},
  });
}

CHIP_VIOLATIONS(pack, list) {
  add<PackCall>(list, "a2", {.packed = tiles(ACL_INT4, {3, 16})},
                {
                    {"weight",
                     [](auto& c) {
                       c = {{ACL_FLOAT, {3, 16}}, {ACL_FLOAT4_E2M1, {3, 16}}};
                     }},
                    {"weight",
                     [](auto& c) {
                       c.weight = gapped(ACL_INT32, {3, 16});
                     }},
                    {"weightInt4Pack",
                     [](auto& c) {
                       c.packed = tiles(ACL_INT4, {3, 16}, 16);
                     }},
                });
  add<PackCall>(list, "950", {.packed = tiles(ACL_INT4, {3, 16}, 32)},
                {
                    {"weightInt4Pack",
                     [](auto& c) {
                       c.packed = tiles(ACL_INT4, {3, 16});
                     }},
                    {"weight",
                     [](auto& c) {
                       c = {{ACL_INT32, {17, 70}}, tiles(ACL_INT4, {17, 70}, 32)};
                     }},
                    {"weightInt4Pack",
                     [](auto& c) {
                       c.packed = c.packed.with([](View& view) {
                         view.format = ACL_FORMAT_FRACTAL_NZ_C0_32, view.storage = {512};
                       });
                     }},
                    {"weightInt4Pack",
                     [](auto& c) {
                       c.packed = Placed(ACL_INT4, {3, 16}).with([](View& view) {
                         view.storage = {1, 1, 16, 64};
                       });
                     }},
                });
}

}  // namespace
