#include "support/matmuls.h"

#include <map>
#include <numeric>

#include "support/calls.h"

namespace support {
namespace {

// The sizes of of_any_size(). They, and K over 32, 64 and 512, all differ from each other and 2.
constexpr int64_t kModelExperts = 4, kModelM = 5, kModelN = 8, kModelK = 192;

// The axes keep their order in memory.
void resize_view(View& view, const std::map<int64_t, int64_t>& new_sizes) {
  std::vector<size_t> order(view.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t axis) { return view.strides[axis]; });
  Shape stored;
  for (const size_t axis : order) {
    if (new_sizes.contains(view.shape[axis])) view.shape[axis] = new_sizes.at(view.shape[axis]);
    stored.push_back(view.shape[axis]);
  }
  const Shape strides = foothill::row_major_strides(stored);
  for (size_t i = 0; i < order.size(); ++i) view.strides[order[i]] = strides[i];
  view.storage = view.format == ACL_FORMAT_ND ? Shape{reference::count_of(stored)}
                                              : foothill::nz_shape(stored, view.storage.back());
}

}  // namespace

std::string MatmulKind::name() const {
  return "form " + std::to_string(static_cast<int>(form)) +
         std::array{", grouped", ", dense", ", dual-level"}[entry] + (tiled ? ", NZ" : ", ND") +
         (transposed ? ", transposed" : "");
}

std::vector<MatmulKind> all_matmul_kinds() {
  using enum ExpertForm;
  std::vector<MatmulKind> kinds{{kMxFp4, MatmulKind::kDualLevel, true, true}};
  for (int number = 0; number <= static_cast<int>(kFp4A8); ++number) {
    const auto form = static_cast<ExpertForm>(number);
    for (const int layout : {0, 1, 2, 3}) {
      kinds.push_back({form, MatmulKind::kGrouped, layout >= 2, layout % 2 == 1});
      if (form != kFloat) kinds.push_back({form, MatmulKind::kDense, layout >= 2, layout % 2 == 1});
    }
  }
  return kinds;
}

Matmul::Matmul(const MatmulKind& kind, const Experts& experts) : kind_(kind), experts_(experts) {
  using enum ExpertForm;
  Data weight = own_part(experts.weight);
  if (kind.transposed) weight = weight.transposed();
  weight_ = kind.tiled ? Placed::nz(weight, 256 / reference::bits_of(weight.type)) : Placed(weight);
  if (kind.transposed) weight_ = weight_.transposed();
  // The one type that the dense INT8 matmul takes with any scale.
  if (kind.form == kW8A8 || kind.form == kW4A4) experts_.out_type = ACL_BF16;
  // It hides no bit of a sum.
  if (kind.entry != MatmulKind::kDualLevel && kind.form >= kFp8 && kind.form != kFp4A8)
    experts_.out_type = ACL_FLOAT;
  scale_ = table(experts.scale);
  antiquant_scale_ = table(experts.antiquant_scale);
  antiquant_offset_ = table(experts.antiquant_offset);
  bias_ = own_part(experts.bias);
}

Matmul Matmul::of_any_size(const MatmulKind& kind, Random& random) {
  return {kind, Experts(random, kind.form, kModelExperts, kModelM, kModelN, kModelK)};
}

Data Matmul::own_part(const Data& stack) const {
  if (!stack || kind_.entry == MatmulKind::kGrouped) return stack;
  Data first = first_rows(stack, 1);
  first.shape.erase(first.shape.begin());
  return first;
}

Placed Matmul::table(const Data& stack) const {
  if (!kind_.transposed || stack.shape.size() < 3) return own_part(stack);
  const int64_t groups = kind_.entry == MatmulKind::kGrouped ? 1 : 0;
  Placed stored = own_part(stack).with_axes_swapped(groups, groups + 1);
  if (kind_.entry == MatmulKind::kDualLevel) return stored;
  return stored.with([&](View& view) {
    std::swap(view.shape[groups], view.shape[groups + 1]);
    std::swap(view.strides[groups], view.strides[groups + 1]);
  });
}

void Matmul::set_bias(const Data& row) {
  bias_ = own_part(Data(experts_.out_type == ACL_FLOAT16 ? ACL_FLOAT16 : ACL_FLOAT,
                        {experts_.weight.size(0), row.count()}, row.values()));
}

Outcome Matmul::run(const Data& x, const Data& token_scale) {
  return call_with(x, token_scale, std::identity());
}

Outcome Matmul::plan(int64_t m, int64_t n, int64_t k) {
  const std::map<int64_t, int64_t> sizes{{kModelM, m},           {kModelN, n},
                                         {kModelK, k},           {kModelK / 32, k / 32},
                                         {kModelK / 64, k / 64}, {1, (k + 511) / 512}};
  const OnlyPlanning planning;
  return call_with(experts_.x, experts_.token_scale, [&](const Placed& placed) {
    return placed == nullptr ? placed : placed.with([&](View& view) { resize_view(view, sizes); });
  });
}

Outcome Matmul::call_with(const Data& x, const Data& token_scale, const Resize& resize) {
  const int64_t m = x.size(0), n = experts_.weight.size(-1), k = x.size(1);
  out = resize(Placed(experts_.out_type, {m, n}));
  const Placed rows = resize(x), weight = resize(weight_), row_scale = resize(token_scale),
               scale = resize(scale_), antiquant_scale = resize(antiquant_scale_),
               offset = resize(antiquant_offset_), bias = resize(bias_);
  if (kind_.entry == MatmulKind::kGrouped) {
    std::vector<int64_t> counts(experts_.weight.size(0));
    counts.front() = m - m / 3, counts.back() += m / 3;
    return GroupedCall{.x = rows,
                       .weight = weight,
                       .bias = bias,
                       .scale = scale,
                       .antiquant_scale = antiquant_scale,
                       .antiquant_offset = offset,
                       .token_scale = row_scale,
                       .groups = group_list(counts, 0),
                       .out = out}
        .run();
  }
  if (kind_.entry == MatmulKind::kDualLevel) {
    const int64_t groups = (k + 511) / 512;
    return DualLevelCall{rows,
                         weight.transposed(),
                         resize(Data(ACL_FLOAT, {m, groups}, {0.7})),
                         resize(Data(ACL_FLOAT, {groups, n}, {0.3, 1.1})),
                         row_scale,
                         scale,
                         {},
                         out}
        .run();
  }
  if (x.type == experts_.out_type)
    return WeightQuantCall{.x = rows,
                           .weight = weight,
                           .scale = antiquant_scale,
                           .offset = offset,
                           .bias = bias,
                           .group_size = experts_.antiquant_scale.shape.size() == 3 ? 32 : 0,
                           .y = out}
        .run();
  return QuantMatmulCall{.x1 = rows,
                         .x2 = weight,
                         .x1_scale = row_scale,
                         .x2_scale = scale != nullptr             ? scale
                                     : antiquant_scale != nullptr ? antiquant_scale
                                                                  : Data(ACL_FLOAT, {1}, {1}),
                         .out = out,
                         .y_offset = bias}
      .run();
}

}  // namespace support
