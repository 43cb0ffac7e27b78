#include "support/calls.h"

namespace {

using namespace support;

TEST(ScatterNd, WritesSlicesInOrderAndSkipsNegativePlaces) {
  for_seeds(200, [](Random& random) {
    const aclDataType type = random.pick({ACL_INT8, ACL_INT16, ACL_INT32, ACL_INT64});
    Shape shape(random.between(1, 4)), batch(random.between(1, 2));
    for (Shape* sizes : {&shape, &batch})
      std::ranges::generate(*sizes, [&] { return random.between(1, 5); });
    const int64_t depth = random.between(1, std::ssize(shape)), count = reference::count_of(batch);
    Shape of_updates = batch;
    of_updates.insert(of_updates.end(), shape.begin() + depth, shape.end());
    Data expected = random.any_codes(type, shape);
    const Placed target = Placed::anyhow(expected, random);
    const Data updates = random.any_codes(type, of_updates);

    std::vector<double> places;
    const int64_t slice = updates.count() / count;
    for (int64_t i = 0; i < count; ++i) {
      int64_t start = 0;
      for (int64_t axis = 0; axis < depth; ++axis) {
        const int64_t index = random.between(0, shape[axis] - 1);
        start = start * shape[axis] + index;
        places.push_back(static_cast<double>(index));
      }
      if (random.one_in(4)) {
        places.end()[-random.between(1, depth)] = -1;
      } else {
        std::copy_n(&updates.codes[i * slice], slice, &expected.codes[start * slice]);
      }
    }
    batch.push_back(depth);
    const Data indices(random.pick({ACL_INT32, ACL_INT64}), batch, places);
    ASSERT_TRUE(succeeded(call(FOOTHILL_OP(foothillScatterNd), target,
                               Placed::anyhow(indices, random), Placed::anyhow(updates, random))));
    EXPECT_TRUE(same_codes(target.read(), expected));
    EXPECT_TRUE(target.rest_is_untouched());
  });
}

struct ScatterNdCall {
  Placed self{ACL_BF16, {4, 3}}, indices = Data(ACL_INT32, {2, 1}, {0, 3}),
                                 updates = Data(ACL_BF16, {2, 3}, {1, 2, 3, 4, 5, 6});

  Outcome run() const { return call(FOOTHILL_OP(foothillScatterNd), self, indices, updates); }
  bool wrote_nothing() const { return self.is_untouched(); }
};

TEST(ScatterNd, RefusesByName) {
  expect_refusals<ScatterNdCall>({
      {[](auto& c) {
         c.indices = Data(ACL_INT32, {2, 1}, {0, 4});
       },
       {"indices is [4]", "below [4]"}},
      {[](auto& c) {
         c.indices = Placed(ACL_INT32, {2, 3});
       },
       {"indices", "1 to 2"}},
      {[](auto& c) {
         c.indices = Placed(ACL_FLOAT, {2, 1});
       },
       {"indices", "INT64"}},
      {[](auto& c) {
         c.updates = Placed(ACL_BF16, {2, 4});
       },
       {"updates", "[2, 3]"}},
      {[](auto& c) {
         c.self = Placed(ACL_INT4, {4, 4});
       },
       {"self", "whole bytes"}},
  });
}

}  // namespace
