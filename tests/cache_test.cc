#include "reference/rotary.h"
#include "support/violations.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(LatentCache);

int64_t tile_of(aclDataType type) { return reference::bits_of(type) == 8 ? 32 : 16; }

// Where value `feature` of a slot lies in a dense cache.
int64_t cached_at(int64_t slot, int64_t feature, int64_t features, int64_t block_size,
                  int64_t tile) {
  if (tile == 0) return slot * features + feature;
  return slot / block_size * block_size * features +
         (feature / tile * block_size + slot % block_size) * tile + feature % tile;
}

// Random keys and values, and caches that are plain, or tiled with four or five axes.
struct RandomPages {
  int64_t blocks, block_size, tokens, form;
  std::array<Data, 2> rows, caches;

  explicit RandomPages(Random& random)
      : blocks(random.size(4)),
        block_size(random.size(18, 16)),
        tokens(random.between(0, 24)),
        form(random.between(0, 2)) {
    const int64_t heads = random.size(3);
    for (const int i : {0, 1}) {
      const aclDataType type =
          random.pick({ACL_BF16, ACL_FLOAT, ACL_INT8, ACL_HIFLOAT8, ACL_UINT16});
      const int64_t tile = tile_of(type);
      // A tile may hold the ends of two heads.
      const int64_t width =
          form == 0 ? random.size(40) : random.size(3) * tile / (form == 1 && heads == 2 ? 2 : 1);
      rows[i] = random.finite_codes(type, {tokens, heads, width});
      caches[i] = random.finite_codes(
          type, form == 0   ? Shape{blocks, block_size, heads, width}
                : form == 1 ? Shape{blocks, heads * width / tile, block_size, tile}
                            : Shape{blocks, heads, width / tile, block_size, tile});
    }
  }

  char* mode() const { return text(form == 0 ? "Norm" : "PA_NZ"); }

  // Calls visit(a value of the token, its place in the slot or null).
  template <typename Visit>
  void pair_up(int64_t token, int64_t slot, const Visit& visit) {
    for (const int i : {0, 1}) {
      const int64_t features = rows[i].size(1) * rows[i].size(2),
                    tile = form == 0 ? 0 : tile_of(rows[i].type);
      for (int64_t f = 0; f < features; ++f)
        visit(
            rows[i].codes[token * features + f],
            slot < 0 ? nullptr : &caches[i].codes[cached_at(slot, f, features, block_size, tile)]);
    }
  }
};

Data indices_of(Random& random, const Shape& shape, const Shape& values) {
  return {random.pick({ACL_INT32, ACL_INT64}), shape, {values.begin(), values.end()}};
}

TEST(PagedCache, ScattersToSlots) {
  for_seeds(120, [](Random& random) {
    RandomPages pages(random);
    Shape slots(pages.tokens);
    for (int64_t& slot : slots) slot = random.between(-2, pages.blocks * pages.block_size - 1);
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const std::array caches{place(pages.caches[0]), place(pages.caches[1])};
    ASSERT_TRUE(
        succeeded(call(FOOTHILL_OP(aclnnScatterPaKvCache), place(pages.rows[0]), caches[0],
                       place(indices_of(random, {pages.tokens}, slots)), place(pages.rows[1]),
                       caches[1], nullptr, nullptr, nullptr, pages.mode(), text("None"),
                       array_of({1, 1}).get(), array_of({0, 0}).get())));
    for (int64_t token = 0; token < pages.tokens; ++token) {
      pages.pair_up(token, slots[token], [](uint64_t value, uint64_t* cached) {
        if (cached != nullptr) *cached = value;
      });
    }
    for (const int i : {0, 1})
      EXPECT_TRUE(same_codes(caches[i].read(), pages.caches[i]) && caches[i].rest_is_untouched());
  });
}

TEST(PagedCache, GathersSequences) {
  for_seeds(120, [](Random& random) {
    RandomPages pages(random);
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    const std::array rows{place(pages.rows[0]), place(pages.rows[1])};
    const int64_t sequences = random.size(3), width = 26 / pages.block_size + 3;
    const bool are_totals = random.one_in(2), has_offsets = random.one_in(2);
    Shape table(sequences * width), lengths(are_totals ? 1 : 0), offsets;
    for (int64_t& block : table) block = random.between(-1, pages.blocks);
    for (int64_t i = 0, token = 0; i < sequences; ++i) {
      const int64_t length = random.between(0, pages.tokens - token);
      offsets.push_back(has_offsets ? random.between(0, 2 * pages.block_size) : 0);
      for (int64_t position = 0; position < length; ++position) {
        const int64_t block =
            table[i * width + offsets[i] / pages.block_size + position / pages.block_size];
        const bool exists = block >= 0 && block < pages.blocks;
        pages.pair_up(token++, exists ? block * pages.block_size + position % pages.block_size : -1,
                      [](uint64_t& value, const uint64_t* cached) {
                        value = cached != nullptr ? *cached : 0;
                      });
      }
      lengths.push_back(are_totals ? token : length);
    }
    ASSERT_TRUE(
        succeeded(call(FOOTHILL_OP(aclnnGatherPaKvCache), place(pages.caches[0]),
                       place(pages.caches[1]), place(indices_of(random, {sequences, width}, table)),
                       place(indices_of(random, {std::ssize(lengths)}, lengths)), rows[0], rows[1],
                       place(has_offsets ? indices_of(random, {sequences}, offsets) : Data()),
                       pages.mode(), are_totals)));
    for (const int i : {0, 1})
      EXPECT_TRUE(same_codes(rows[i].read(), pages.rows[i]) && rows[i].rest_is_untouched());
  });
}

struct PagesCall {
  Placed key = Data(ACL_BF16, {2, 1, 16}, {7}), value = Data(ACL_BF16, {2, 1, 16}, {7});
  Placed keys{ACL_BF16, {3, 4, 1, 16}}, values{ACL_BF16, {3, 4, 1, 16}};
  const char* mode = nullptr;

  bool wrote_nothing() const {
    return key.is_untouched() && value.is_untouched() && keys.is_untouched() &&
           values.is_untouched();
  }
};

struct ScatterCall : PagesCall {
  Placed slots = Data(ACL_INT32, {2}, {0, 11}), lengths;
  const char* scatter_mode = nullptr;
  Shape strides{1, 1};

  Outcome run() const {
    return call(FOOTHILL_OP(aclnnScatterPaKvCache), key, keys, slots, value, values, nullptr,
                nullptr, lengths, text(mode), text(scatter_mode), array_of(strides).get(), nullptr);
  }
};

CHIP_VIOLATIONS(cache, list) {
  add<ScatterCall>(list, "950", {},
                   {{"value",
                     [](auto& c) {
                       c.value = {ACL_INT8, {2, 1, 16}}, c.values = {ACL_INT8, {3, 4, 1, 16}};
                     }},
                    {"slotMapping", [](auto& c) { c.slots = gapped(ACL_INT32, {2}); }}});
}

TEST(PagedCache, RefusesToScatter) {
  constexpr int kLacking = ACLNN_ERR_INNER_FIND_KERNEL_ERROR;
  expect_refusals<ScatterCall>({
      {[](auto& c) {
         c.slots = Data(ACL_INT64, {2}, {0, 12});
       },
       {"slotMapping[1] is 12", "below 12"}},
      {[](auto& c) {
         c.slots = {ACL_INT64, {3}};
       },
       {"slotMapping", "shape"}},
      {[](auto& c) { c.mode = "PA_NZ"; }, {"keyCacheRef", "[blocks, 16 / 16, block size, 16]"}},
      {[](auto& c) { c.mode = "PA"; }, {"cacheModeOptional is \"PA\""}},
      {[](auto& c) {
         c.values = {ACL_INT8, {3, 4, 1, 16}};
       },
       {"valueCacheRef", "dtype"}},
      {[](auto& c) {
         c.values = {ACL_BF16, {2, 6, 1, 16}};
       },
       {"valueCacheRef", "3 blocks of 4"}},
      {[](auto& c) {
         c.value = {ACL_BF16, {1, 1, 16}};
       },
       {"value has shape"}},
      {[](auto& c) { c.lengths = c.slots; }, {"seqLensOptional"}, kLacking},
      {[](auto& c) { c.scatter_mode = "Alibi"; }, {"Alibi"}, kLacking},
      {[](auto& c) {
         c.strides = {2, 1};
       },
       {"stridesOptional"},
       kLacking},
  });
}

struct GatherCall : PagesCall {
  Placed table{ACL_INT32, {2, 1}}, lengths = Data(ACL_INT32, {2}, {1, 1}), offsets;
  bool are_totals = false;

  Outcome run() const {
    return call(FOOTHILL_OP(aclnnGatherPaKvCache), keys, values, table, lengths, key, value,
                offsets, text(mode), are_totals);
  }
};

TEST(PagedCache, RefusesToGather) {
  expect_refusals<GatherCall>({
      {[](auto& c) {
         c.lengths = Data(ACL_INT32, {2}, {1, 2});
       },
       {"seqLens[1] is 2", "0 to 1"}},
      {[](auto& c) {
         c.lengths = Data(ACL_INT32, {2}, {1, -1});
       },
       {"seqLens[1] is -1"}},
      {[](auto& c) { c.are_totals = true; }, {"start with 0"}},
      {[](auto& c) {
         c.are_totals = true, c.lengths = Data(ACL_INT32, {3}, {0, 2, 1});
       },
       {"seqLens[2] is 1"}},
      {[](auto& c) {
         c.offsets = Data(ACL_INT32, {2}, {3, 4});
       },
       {"sequence 1", "blockTables"}},
      {[](auto& c) {
         c.offsets = Data(ACL_INT32, {2}, {0, -1});
       },
       {"offset -1"}},
      {[](auto& c) {
         c.table = {ACL_INT32, {1, 1}};
       },
       {"blockTables", "at least 2"}},
  });
}

TEST(PagedCache, TheLastOfRepeatedSlotsWinsOnAnyThreads) {
  Random random(3);
  ScatterCall scatter;
  scatter.key = scatter.value = random.finite_codes(ACL_BF16, {900, 1, 128});
  scatter.slots = random.codes_between(ACL_INT32, {900}, 0, 199);
  expect_same_for_any_thread_count([&] {
    scatter.keys = {ACL_BF16, {10, 20, 1, 128}}, scatter.values = {ACL_BF16, {10, 20, 1, 128}};
    EXPECT_TRUE(succeeded(scatter.run()));
    return scatter.values.bytes();
  });
}

struct LatentCall {
  Placed kv = Data(ACL_BF16, {1, 1, 2, 576}, {7}), gamma = Data(ACL_BF16, {512}, {1});
  Placed cos = Data(ACL_BF16, {1, 1, 2, 64}, {1}), sin = cos, index = Data(ACL_INT64, {2}, {1, 7});
  // The rotated part and then the normed one.
  std::array<Placed, 2> caches{Placed(ACL_BF16, {2, 4, 1, 64}), Placed(ACL_BF16, {2, 4, 1, 512})};
  std::array<Placed, 2> scales, outs;
  std::string mode = "PA";
  bool returns_rows = false;

  Outcome run() const {
    return call(FOOTHILL_OP(aclnnKvRmsNormRopeCache), kv, gamma, cos, sin, index, caches[0],
                caches[1], scales[0], scales[1], nullptr, nullptr, 1e-3, text(mode.c_str()),
                returns_rows, outs[0], outs[1]);
  }
  bool wrote_nothing() const { return caches[0].is_untouched() && caches[1].is_untouched(); }
};

Data columns_of(const Data& x, int64_t first, int64_t width) {
  Data part(x.type, {x.size(0), 1, x.size(2), width});
  for (int64_t i = 0; i < part.count(); ++i)
    part.codes[i] = x.codes[i / width * x.size(3) + first + i % width];
  return part;
}

TEST_P(LatentCache, HoldsTheRowsThatItReturns) {
  for_seeds(30, [](Random& random) {
    const aclDataType type = random.pick({ACL_FLOAT16, ACL_BF16}),
                      cached = random.pick({type, ACL_INT8});
    const int64_t batch = random.size(2), length = random.size(5), size = random.size(4);
    const Shape angles{batch, 1, random.pick<int64_t>({1, length}), 64}, widths{64, 512};
    const Data kv = random.activations(type, {batch, 1, length, 576}),
               gamma = random.activations(type, {512}), cos = random.uniform(type, angles, -1, 1),
               sin = random.uniform(type, angles, -1, 1);
    const auto place = [&](const Data& data) { return Placed::anyhow(data, random); };
    LatentCall latent{place(kv), place(gamma), place(cos), place(sin),
                      Data(ACL_INT64, {batch * length}, {-1})};
    for (const int i : {0, 1}) {
      latent.caches[i] = {type, {1, 1, 1, widths[i]}};
      latent.outs[i] = place(Data(type, {batch, 1, length, widths[i]}));
    }
    latent.returns_rows = true;
    ASSERT_TRUE(succeeded(latent.run()) && latent.wrote_nothing());
    const std::array rows{latent.outs[0].read(), latent.outs[1].read()};
    EXPECT_TRUE(near_sums(
        rows[0],
        reference::rotated(columns_of(kv, 512, 64), cos, sin, reference::Turn::kInterleaveHalf),
        3e-7));
    EXPECT_TRUE(
        near_sums(rows[1], reference::normed_heads(columns_of(kv, 0, 512), gamma, {}, 1e-3), 3e-6));

    latent.returns_rows = false;
    latent.mode = random.pick({"Norm", "PA", "PA_BNSD", "PA_NZ", "PA_BLK_BNSD", "PA_BLK_NZ"});
    const bool is_paged = latent.mode != "Norm", by_block = latent.mode.starts_with("PA_BLK");
    const int64_t tile = latent.mode.ends_with("NZ") ? tile_of(cached) : 0;
    std::vector<double> index;
    Shape slots;
    for (int64_t token = 0; token < batch * length; ++token) {
      const int64_t row = by_block ? token % length % size : random.between(0, size - 1);
      const int64_t block = is_paged ? random.between(0, batch - 1) : 0;
      if (!by_block || row == 0)
        index.push_back(random.one_in(5) ? -1 : static_cast<double>(block * size + row));
      const auto entry = static_cast<int64_t>(index.back());
      slots.push_back(entry < 0 ? -1
                                : entry + (by_block   ? row
                                           : is_paged ? 0
                                                      : token / length * size));
    }
    latent.index =
        place({ACL_INT64, is_paged ? Shape{std::ssize(index)} : Shape{batch, length}, index});
    std::array<Data, 2> expected;
    for (const int i : {0, 1}) {
      const int64_t width = widths[i];
      expected[i] = random.finite_codes(
          cached, is_paged ? Shape{batch, size, 1, width} : Shape{batch, 1, size, width});
      latent.caches[i] = tile > 0 ? Placed(expected[i]) : place(expected[i]);
      const Data scale = cached == ACL_INT8 ? random.uniform(ACL_FLOAT, {width}, 1, 90) : Data();
      latent.scales[i] = place(scale);
      for (int64_t j = 0; j < rows[i].count(); ++j) {
        if (slots[j / width] < 0) continue;
        expected[i].codes[cached_at(slots[j / width], j % width, width, size, tile)] =
            scale ? reference::quantize(ACL_INT8, static_cast<float>(rows[i][j] * scale.cyclic(j)))
                  : rows[i].codes[j];
      }
    }
    ASSERT_TRUE(succeeded(latent.run()));
    for (const int i : {0, 1})
      EXPECT_TRUE(same_codes(latent.caches[i].read(), expected[i]) &&
                  latent.caches[i].rest_is_untouched());
  });
}

TEST(LatentCacheCall, Refuses) {
  expect_refusals<LatentCall>({
      {[](auto& c) {
         c.index = Data(ACL_INT64, {2}, {0, 8});
       },
       {"index[1] is 8", "below 8"}},
      {[](auto& c) { c.mode = "PA_BLK_NZ", c.index = Data(ACL_INT64, {1}, {3}); },
       {"index[0] is 3", "multiple of 4"}},
      {[](auto& c) { c.mode = "Norm", c.returns_rows = true; }, {"isOutputKv"}},
      {[](auto& c) { c.returns_rows = true; }, {"ckvOut is null"}, ACLNN_ERR_PARAM_NULLPTR},
      {[](auto& c) {
         c.scales[0] = {ACL_FLOAT, {64}};
       },
       {"both or neither"}},
      {[](auto& c) {
         c.caches[0] = {ACL_INT8, {2, 4, 1, 64}};
       },
       {"kCacheRef", "without scales"}},
      {[](auto& c) {
         c.caches[0] = {ACL_BF16, {1, 8, 1, 64}};
       },
       {"kCacheRef", "shape"}},
      {[](auto& c) {
         c.mode = "PA_NZ";
         c.caches[0] = Placed::strided(Data(ACL_BF16, {2, 4, 1, 64}), {512, 128, 64, 1}, 0);
       },
       {"kCacheRef", "dense within a block"}},
  });
}

TEST(LatentCacheCall, DoesNotDependOnThreads) {
  Random random(4);
  const Placed angles = random.activations(ACL_BF16, {1, 1, 300, 64});
  LatentCall latent{random.activations(ACL_BF16, {1, 1, 300, 576}),
                    random.activations(ACL_BF16, {512}), angles, angles,
                    random.codes_between(ACL_INT64, {300}, 0, 99)};
  expect_same_for_any_thread_count([&] {
    latent.caches = {Placed(ACL_BF16, {5, 20, 1, 64}), Placed(ACL_BF16, {5, 20, 1, 512})};
    EXPECT_TRUE(succeeded(latent.run()));
    return latent.caches[1].bytes();
  });
}

}  // namespace
