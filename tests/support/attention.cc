#include "support/attention.h"

#include <algorithm>
#include <numeric>

#include "aclnnop/aclnn_ops_transformer.h"

namespace support {
namespace {

// A size or an index for each letter of a layout.
struct Letters : std::array<int64_t, 128> {
  Letters(std::initializer_list<std::pair<char, int64_t>> given) : std::array<int64_t, 128>{} {
    for (const auto& [letter, value] : given) (*this)[letter] = value;
  }
};

// H is N and D as one axis, and K and C are D as two.
template <typename ValueAt>
Data arranged(aclDataType type, std::string_view axes, Letters sizes, const ValueAt& value_at) {
  sizes['1'] = 1;
  sizes['H'] = sizes['N'] * sizes['D'];
  sizes['C'] = type == ACL_INT8 ? 32 : 16;
  sizes['K'] = sizes['D'] / sizes['C'];
  Shape shape;
  for (const char axis : axes) shape.push_back(sizes[axis]);
  Data data(type, shape);
  Letters at{};
  const bool joins = axes.find('H') != std::string_view::npos,
             splits = axes.find('K') != std::string_view::npos;
  for (int64_t i = 0; i < data.count(); ++i) {
    for (int64_t axis = std::ssize(axes) - 1, rest = i; axis >= 0; rest /= shape[axis--])
      at[axes[axis]] = rest % shape[axis];
    if (joins) at['N'] = at['H'] / sizes['D'], at['D'] = at['H'] % sizes['D'];
    if (splits) at['D'] = at['K'] * sizes['C'] + at['C'];
    data.codes[i] = reference::cast(type, value_at(at));
  }
  return data;
}

// Values by sequence, token, head and column. An axis of one value serves every index.
struct Grid {
  Shape shape;
  std::vector<double> values;

  explicit Grid(const Data& data = {}) : shape(data.shape), values(data.values()) {}
  double operator()(int64_t b, int64_t s, int64_t n, int64_t d) const {
    return values[((b % shape[0] * shape[1] + s % shape[1]) * shape[2] + n % shape[2]) * shape[3] +
                  d % shape[3]];
  }
};

class Maker {
 public:
  Maker(Random& random, int64_t most_keys) : random_(random) {
    const std::string_view layout = random.pick(
        {"TND", "TND", "TND", "BSH", "BSND", "BNSD", "NTD_TND", "BNSD_NBSD", "BSH_BNSD"});
    call_.layout = layout;
    layout_ = layout.substr(0, layout.find('_'));
    out_layout_ = layout.substr(layout.find('_') + 1);
    is_packed_ = layout.find('T') != std::string_view::npos;
    type_ = random.pick({ACL_BF16, ACL_FLOAT16});
    has_rope_ = random.one_in(10);
    is_int8_ = !has_rope_ && random.one_in(4);
    width_ =
        has_rope_ ? 128 : random.pick({random.size(40), int64_t{32}, int64_t{64}, int64_t{80}});
    value_width_ = random.one_in(3) ? random.size(70, 16) : width_;
    call_.key_heads = random.size(most_keys > 200 ? 2 : 5);
    call_.heads = call_.key_heads * random.size(random.one_in(8) && most_keys <= 200 ? 20 : 4);
    call_.scale = 1 / std::sqrt(static_cast<double>(width_));
    const int64_t most_queries = random.pick({1, 1, 3, most_keys > 200 ? 9 : 40});
    for (int64_t i = random.size(3); i > 0; --i) {
      queries_.push_back(random.one_in(8) ? 0 : random.between(1, most_queries));
      keys_.push_back(random.one_in(10) ? 0 : random.between(1, most_keys));
    }
    count_ = std::ssize(keys_);
    longest_query_ = std::max<int64_t>(*std::ranges::max_element(queries_), 1);
    longest_key_ = std::max<int64_t>(*std::ranges::max_element(keys_), 1);
    is_lone_ = !is_packed_ && longest_query_ == 1;
    if (is_lone_) queries_.assign(count_, 1);
    if (random.one_in(2)) call_.page = random.pick({1, 16, 48, 128});
  }

  AttentionCase make() {
    add_pages();
    add_operands();
    add_antiquant();
    add_sight();
    return results();
  }

 private:
  Placed placed(const Data& data) { return Placed::anyhow(data, random_); }
  Grid gaussian(aclDataType type, const Shape& shape) {
    return Grid(random_.uniform(type, shape, -2, 2));
  }

  // Lays out value(sequence, token, head, column). Rows that no sequence has get `padding`.
  template <typename Value>
  Data by_token(aclDataType type, std::string_view axes, const Shape& lengths, int64_t longest,
                int64_t heads, int64_t width, double padding, const Value& value) const {
    const int64_t tokens = std::accumulate(lengths.begin(), lengths.end(), int64_t{2});
    return arranged(type, axes,
                    {{'B', count_}, {'S', longest}, {'T', tokens}, {'N', heads}, {'D', width}},
                    [&](const Letters& at) {
                      int64_t b = at['B'], s = is_packed_ ? at['T'] : at['S'];
                      while (is_packed_ && b < count_ && s >= lengths[b]) s -= lengths[b++];
                      return b < count_ && s < lengths[b] ? value(b, s, at['N'], at['D']) : padding;
                    });
  }

  void add_pages() {
    const auto totals = [](Shape lengths) {
      std::partial_sum(lengths.begin(), lengths.end(), lengths.begin());
      return lengths;
    };
    call_.query_lengths = is_packed_ ? totals(queries_) : queries_;
    call_.key_lengths = is_packed_ && call_.page == 0 ? totals(keys_) : keys_;
    if (call_.page == 0) return;
    owners_.emplace_back(0, INT32_MAX);  // A block that no sequence has.
    for (int64_t b = 0; b < count_; ++b) {
      for (int64_t first = 0; first < keys_[b]; first += call_.page) owners_.emplace_back(b, first);
    }
    std::ranges::shuffle(owners_, std::mt19937_64(random_.bits()));
    call_.table =
        placed(arranged(ACL_INT32, "BS", {{'B', count_}, {'S', longest_key_ / call_.page + 2}},
                        [&](const Letters& at) {
                          const auto found =
                              std::ranges::find(owners_, std::pair(at['B'], at['S'] * call_.page));
                          return found == owners_.end() ? -7 : found - owners_.begin();
                        }));
  }

  Data by_page(aclDataType type, std::string_view axes, const Grid& grid, int64_t width) const {
    return arranged(
        type, axes,
        {{'B', std::ssize(owners_)}, {'S', call_.page}, {'N', call_.key_heads}, {'D', width}},
        [&](const Letters& at) {
          const auto [b, first] = owners_[at['B']];
          return first + at['S'] < keys_[b] ? grid(b, first + at['S'], at['N'], at['D']) : NAN;
        });
  }

  Placed like_key(aclDataType type, const Grid& grid) {
    const int64_t width = grid.shape[3];
    if (call_.page == 0)
      return placed(
          by_token(type, layout_, keys_, longest_key_, call_.key_heads, width, NAN, grid));
    const bool tiles = width % 32 == 0 && !has_offsets_ && random_.one_in(2);
    return placed(by_page(type, tiles ? "BNKSC" : random_.pick({"BSH", "BNSD"}), grid, width));
  }

  void add_operands() {
    has_offsets_ = is_int8_ && random_.one_in(2);
    const auto like_query = [&](const Grid& grid) {
      return placed(by_token(type_, layout_, queries_, longest_query_, call_.heads, grid.shape[3],
                             NAN, grid));
    };
    const auto cached = [&](int64_t width) {
      const Shape shape{count_, longest_key_, call_.key_heads, width};
      return is_int8_ ? Grid(random_.any_codes(ACL_INT8, shape)) : gaussian(type_, shape);
    };
    call_.query =
        like_query(query_ = gaussian(type_, {count_, longest_query_, call_.heads, width_}));
    cached_ = {cached(width_), cached(value_width_)};
    const aclDataType type = is_int8_ ? ACL_INT8 : type_;
    is_list_ = !is_packed_ && call_.page == 0 && !has_rope_ && count_ > 1 && random_.one_in(3);
    for (int side = 0; side < 2; ++side) {
      std::vector<Placed>& list = side == 0 ? call_.keys : call_.values;
      list = {like_key(type, cached_[side])};
      if (is_list_) list.clear();
      for (int64_t b = 0; is_list_ && b < count_; ++b) {
        list.push_back(placed(arranged(
            type, layout_,
            {{'B', 1}, {'S', keys_[b]}, {'N', call_.key_heads}, {'D', cached_[side].shape[3]}},
            [&](const Letters& at) { return cached_[side](b, at['S'], at['N'], at['D']); })));
      }
    }
    if (is_list_ && random_.one_in(2)) call_.key_lengths.clear();
    if (!has_rope_) return;
    call_.query_rope =
        like_query(query_rope_ = gaussian(type_, {count_, longest_query_, call_.heads, 64}));
    call_.key_rope = like_key(type_, key_rope_ = cached(64));
  }

  void add_antiquant() {
    if (!is_int8_) return;
    const int64_t mode = random_.one_in(2) ? 0 : random_.between(0, call_.page > 0 ? 5 : 3);
    call_.modes = {mode, mode == 0 && random_.one_in(3) ? 1 : mode};
    for (int side = 0; side < 2; ++side) {
      const int64_t own = call_.modes[side], width = cached_[side].shape[3];
      const std::string_view axes = own == 0               ? random_.pick({"1", "N1D", "1ND", "H"})
                                    : own == 2             ? "N"
                                    : own == 1 || own == 4 ? "BS"
                                                           : "BNS";
      const auto size = [&](const char* letters, int64_t full) {
        return axes.find_first_of(letters) != std::string_view::npos ? full : 1;
      };
      const aclDataType type = own == 0 || own == 2 ? type_ : ACL_FLOAT;
      const auto add = [&](Placed& argument, double lowest, double highest) {
        Grid grid(random_.uniform(type,
                                  {size("B", count_), size("S", longest_key_),
                                   size("NH", call_.key_heads), size("DH", width)},
                                  lowest, highest));
        argument = placed(
            own >= 4
                ? by_page(type, axes, grid, 1)
                : arranged(
                      type, axes,
                      {{'B', count_}, {'S', longest_key_}, {'N', call_.key_heads}, {'D', width}},
                      [&](const Letters& at) { return grid(at['B'], at['S'], at['N'], at['D']); }));
        return grid;
      };
      scales_[side] = add(call_.scales[side], 0.005, 0.02);
      if (has_offsets_) offsets_[side] = add(call_.offsets[side], -9, 9);
    }
  }

  void add_sight() {
    call_.sparse_mode = is_lone_ && !has_rope_ ? 0 : random_.between(0, 4);
    call_.before = random_.between(-2, longest_key_);
    call_.after = random_.between(-2, random_.one_in(2) ? 3 : longest_key_);
    const auto by_query_and_key = [&](aclDataType type, int64_t heads, Grid& grid,
                                      const auto& draw) {
      const Data data = random_.fill(
          type, {random_.pick({int64_t{1}, count_}), heads, longest_query_, longest_key_}, draw);
      grid = Grid(data);
      return placed(data);
    };
    if (call_.sparse_mode >= 2) {
      call_.mask = triangle();
    } else if (call_.sparse_mode == 1 || random_.one_in(2)) {
      const int64_t odds = random_.pick({1, 2, 9});
      call_.mask = by_query_and_key(ACL_UINT8, random_.pick({int64_t{1}, call_.heads}), mask_, [&] {
        return random_.one_in(odds) && !random_.one_in(90) ? 200 : 0;
      });
    }
    if (!is_packed_ && random_.one_in(3)) {
      call_.shift = by_query_and_key(type_, call_.heads, shift_, [&] {
        return random_.one_in(9) ? -INFINITY : static_cast<double>(random_.between(-30, 30)) / 8;
      });
    }
    if (random_.one_in(4)) {
      const Data sinks = random_.uniform(ACL_BF16, {call_.heads}, -3, 6);
      sinks_ = sinks.values();
      call_.sinks = placed(sinks);
    }
  }

  bool sees(int64_t b, int64_t i, int64_t head, int64_t j) const {
    if (call_.mask == nullptr) return true;
    const int64_t mode = call_.sparse_mode, d = keys_[b] - queries_[b];
    if (mode == 2 || mode == 3) return j <= i + (mode == 3 ? d : 0);
    if (mode == 4) return i + d - call_.before <= j && j <= i + d + call_.after;
    const bool has_window = mode == 0 && (!is_lone_ || has_rope_);
    return mask_(b, head, i, j) == 0 &&
           (!has_window || (i - call_.before <= j && j <= i + call_.after));
  }

  double cached_at(int side, int64_t b, int64_t j, int64_t head, int64_t d) const {
    const int64_t shared = head / (call_.heads / call_.key_heads);
    const double value = cached_[side](b, j, shared, d);
    if (!is_int8_) return value;
    return (value + (has_offsets_ ? offsets_[side](b, j, shared, d) : 0)) *
           scales_[side](b, j, shared, d);
  }

  // A row of the result, and then the logarithm of its softmax's denominator.
  std::vector<Sum> attended(int64_t b, int64_t i, int64_t head) const {
    std::vector<double> weights(keys_[b]);
    double total = sinks_.empty() ? 0 : std::exp(sinks_[head]);
    for (int64_t j = 0; j < keys_[b]; ++j) {
      if (!sees(b, i, head, j)) continue;
      double score = 0;
      for (int64_t d = 0; d < width_; ++d)
        score += query_(b, i, head, d) * cached_at(0, b, j, head, d);
      for (int64_t d = 0; has_rope_ && d < 64; ++d)
        score +=
            query_rope_(b, i, head, d) * key_rope_(b, j, head / (call_.heads / call_.key_heads), d);
      total += weights[j] =
          std::exp(score * call_.scale + (shift_.values.empty() ? 0 : shift_(b, head, i, j)));
    }
    std::vector<Sum> row(value_width_);
    for (int64_t j = 0; j < keys_[b]; ++j) {
      for (int64_t d = 0; weights[j] > 0 && d < value_width_; ++d)
        row[d].add(weights[j] / total * cached_at(1, b, j, head, d));
    }
    row.push_back({std::log(total), 4});
    return row;
  }

  AttentionCase results() {
    std::vector<Sum> all{Sum{}, Sum{-INFINITY, 0}};  // These two are for padding.
    std::vector<int64_t> starts(count_ * longest_query_ * call_.heads);
    for (int64_t row = 0; row < std::ssize(starts); ++row) {
      const int64_t b = row / call_.heads / longest_query_, i = row / call_.heads % longest_query_;
      starts[row] = std::ssize(all);
      if (i < queries_[b])
        std::ranges::copy(attended(b, i, row % call_.heads), std::back_inserter(all));
    }
    const auto add = [&](Placed& argument, aclDataType type, std::string_view axes, bool is_out) {
      const Data places = by_token(
          ACL_INT32, axes, queries_, longest_query_, call_.heads, is_out ? value_width_ : 1,
          is_out ? 0 : 1, [&](int64_t b, int64_t i, int64_t head, int64_t d) {
            return static_cast<double>(starts[(b * longest_query_ + i) * call_.heads + head] +
                                       (is_out ? d : value_width_));
          });
      argument = placed(Data(type, places.shape, {7}));
      std::vector<Sum> sums;
      for (const uint64_t place : places.codes) sums.push_back(all[place]);
      return sums;
    };
    AttentionCase made{.out = add(call_.out, type_, out_layout_, true)};
    if (random_.one_in(2))
      made.log_sums = add(call_.log_sums, ACL_FLOAT, is_packed_ ? "TND" : "BNSD", false);
    call_.version = random_.between(call_.sinks != nullptr ? 4 : has_rope_ ? 3 : 2, 5);
    made.call = call_;
    return made;
  }

  Random& random_;
  AttentionCall call_;
  std::string_view layout_, out_layout_;
  aclDataType type_;
  bool is_packed_, is_lone_, has_rope_, is_int8_, has_offsets_ = false, is_list_ = false;
  int64_t count_, width_, value_width_, longest_query_, longest_key_;
  Shape queries_, keys_;
  std::vector<std::pair<int64_t, int64_t>> owners_;  // Each block's sequence and first token.
  Grid query_, query_rope_, key_rope_, mask_, shift_;
  std::array<Grid, 2> cached_, scales_, offsets_;
  std::vector<double> sinks_;
};

}  // namespace

Outcome AttentionCall::run() const {
  const auto array_of = [](const Shape& lengths) {
    return std::shared_ptr<aclIntArray>(
        lengths.empty() ? nullptr : aclCreateIntArray(lengths.data(), lengths.size()),
        [](const aclIntArray* array) {
          if (array != nullptr) aclDestroyIntArray(array);
        });
  };
  const auto key_list = list_of(keys), value_list = list_of(values);
  const auto of_queries = array_of(query_lengths), of_keys = array_of(key_lengths);
  const auto with = [&](auto first, SecondPhase second, const auto& tensors, const auto& numbers) {
    return std::apply(
        [&](const auto&... arguments) { return call(first, second, arguments...); },
        std::tuple_cat(
            std::tuple(query, key_list.get(), value_list.get(), shift, mask, of_queries.get(),
                       of_keys.get(), nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr,
                       table, padding, nullptr, scales[0], offsets[0], scales[1], offsets[1],
                       nullptr, nullptr, nullptr),
            tensors,
            std::tuple(heads, scale, before, after, text(layout.c_str()), key_heads, sparse_mode,
                       inner_precise, page, 0, log_sums != nullptr, modes[0], modes[1]),
            numbers, std::tuple(out, log_sums)));
  };
  const std::tuple ropes(query_rope, key_rope, nullptr);
  const auto more = std::tuple_cat(ropes, std::tuple(nullptr, sinks));
  if (version == 2)
    return with(FOOTHILL_OP(aclnnFusedInferAttentionScoreV2), std::tuple(), std::tuple());
  if (version == 3) return with(FOOTHILL_OP(aclnnFusedInferAttentionScoreV3), ropes, std::tuple());
  if (version == 4) {
    return with(asks_for_most_workspace ? aclnnFusedInferAttentionScoreV4GetMaxWorkspaceSize
                                        : aclnnFusedInferAttentionScoreV4GetWorkspaceSize,
                aclnnFusedInferAttentionScoreV4, more, std::tuple(0));
  }
  return with(FOOTHILL_OP(aclnnFusedInferAttentionScoreV5),
              std::tuple_cat(more, std::tuple(nullptr, nullptr)), std::tuple(0, 0));
}

const Placed& triangle() {
  static const Placed kTriangle = [] {
    Data data(ACL_INT8, {2048, 2048});
    for (int64_t i = 0; i < data.count(); ++i) data.codes[i] = i % 2048 > i / 2048 ? 1 : 0;
    return Placed(data);
  }();
  return kTriangle;
}

AttentionCase random_attention(Random& random, int64_t most_keys) {
  return Maker(random, most_keys).make();
}

}  // namespace support
