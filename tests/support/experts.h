// Random experts in each of the grouped matmul's forms, with what they mean as doubles.
#pragma once

#include "support/harness.h"

namespace support {

enum class ExpertForm {
  kFloat,
  kRaw,
  kW8A16,
  kW4A16,
  kFp4A16,
  // The fused operators take these.
  kW8A8,
  kW4A8,
  kW4A4,
  kFp8,
  kMxFp8,
  kMxFp4,
  kFp4A8,
};

struct Experts {
  Experts(Random& random, ExpertForm form, int64_t experts, int64_t m, int64_t n, int64_t k);

  // For the rows that the counts cover.
  std::vector<Sum> product(const std::vector<int64_t>& counts) const;
  // ND or NZ, transposed or not, and INT4 sometimes in words.
  static Placed placed_weight(const Data& weight, Random& random, bool must_tile = false);

  Data x, weight, bias, scale, offset, antiquant_scale, antiquant_offset, token_scale;
  aclDataType out_type;

 private:
  void scale_weight(const std::function<double(int64_t, int64_t, int64_t)>& factor);
  void make_integers(Random& random, ExpertForm form);
  void make_weight_only(Random& random, ExpertForm form);
  void make_small_floats(Random& random, ExpertForm form);

  int64_t experts_, m_, n_, k_;
  std::vector<double> x_values_, weight_values_;
  bool bias_is_inner_ = false;
};

// Uneven, with empty experts, and sometimes leaving rows over.
std::vector<int64_t> random_counts(Random& random, int64_t experts, int64_t rows);
Data group_list(const std::vector<int64_t>& counts, int64_t type);
Data first_rows(const Data& data, int64_t rows);

// Null for an absent tensor.
class List {
 public:
  List(const Placed& only = {})
      : List(only == nullptr ? std::vector<Placed>() : std::vector{only}) {}
  List(std::vector<Placed> members)
      : members_(std::move(members)), list_(members_.empty() ? nullptr : list_of(members_)) {}
  operator aclTensorList*() const { return list_.get(); }
  const Placed& operator[](int64_t index) const { return members_[index]; }

 private:
  std::vector<Placed> members_;
  std::shared_ptr<aclTensorList> list_;
};

struct GroupedCall {
  List x = Placed(Data(ACL_INT8, {5, 64}, {1, 2, 3})),
       weight = Placed(Data(ACL_INT8, {3, 64, 8}, {1, -1, 2}));
  List bias, scale, offset, antiquant_scale, antiquant_offset, token_scale;
  Placed groups = Data(ACL_INT64, {3}, {3, 3, 5});
  int64_t split_item = 2, group_type = 0, list_type = 0, activation = 0;
  List out = Placed(ACL_INT32, {5, 8});
  int entry = 0;

  Outcome run() const {
    const auto through = [&](auto first, SecondPhase second, auto... extras) {
      return call(first, second, x, weight, bias, scale, offset, antiquant_scale, antiquant_offset,
                  token_scale, groups, nullptr, nullptr, nullptr, split_item, group_type, list_type,
                  activation, extras..., out, nullptr, nullptr);
    };
    if (entry == 0) return through(FOOTHILL_OP(aclnnGroupedMatmulV4));
    if (entry == 1) return through(FOOTHILL_OP(aclnnGroupedMatmulV5), nullptr);
    return through(FOOTHILL_OP(aclnnGroupedMatmulWeightNz), nullptr, 256);
  }
  bool wrote_nothing() const { return out[0].is_untouched(); }
};

}  // namespace support
