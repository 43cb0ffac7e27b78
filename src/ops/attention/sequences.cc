#include "ops/attention/sequences.h"

#include <algorithm>

#include "tensor/rules.h"

namespace fh::attention {

Shape lengths_in(const ByHead& tensor, bool is_packed, const Lengths& given) {
  const int64_t tokens = tensor.token.size;
  if (!is_packed) return plain_lengths(given, tensor.block.size, tokens);
  require(!given.values.empty() || tokens == 0,
          "{} is null or empty; it must hold running totals of the sequences' lengths in TND",
          given.name);
  Shape lengths;
  lengths.reserve(given.values.size());
  int64_t start = 0;
  for (const int64_t end : given.values) {
    require(end >= start && end <= tokens,
            "{} is {}; in TND it must hold running totals, which never fall or pass {}", given.name,
            given.values, tokens);
    lengths.push_back(end - std::exchange(start, end));
  }
  return lengths;
}

Shape plain_lengths(const Lengths& given, int64_t count, int64_t most) {
  constexpr int64_t kLargestBatch = 1 << 20;
  require(count <= kLargestBatch, "the batch has {} sequences; it must have at most {}", count,
          kLargestBatch);
  const int64_t size = std::ssize(given.values);
  require(size <= 1 || size >= count, "{} is {}; it must have 1 or {} values", given.name,
          given.values, count);
  Shape lengths = size <= 1 ? Shape(count, size == 0 ? most : given.values[0])
                            : Shape(given.values.begin(), given.values.begin() + count);
  require(std::ranges::all_of(lengths, [&](int64_t each) { return each >= 0 && each <= most; }),
          "{} is {}; each length must be from 0 to {}", given.name, given.values, most);
  return lengths;
}

ByHead checked_table(const Tensor& table) {
  require_dtype(table, {ACL_INT32});
  require_rank(table, 2, 2);
  require_nd(table);
  return by_head(table, "BS");
}

int64_t room_in(const ByHead& table, const ByHead& cache) {
  return std::min(table.token.size, kUnbounded / cache.token.size) * cache.token.size;
}

Shape paged_lengths(const ByHead& table, const ByHead& cache, const Lengths& given, int64_t count) {
  require(!given.values.empty() || count == 0,
          "{} is null or empty; it must hold each sequence's length when {} is given", given.name,
          table.name);
  require(table.block.size >= count, "{} has {} rows; it must have one for each of {} sequences",
          table.name, table.block.size, count);
  return plain_lengths(given, count, room_in(table, cache));
}

std::vector<Sequence> sequences_of(const Shape& queries, bool packs_queries, const Shape& keys,
                                   bool packs_keys) {
  require(keys.size() == queries.size(), "key has {} sequences; it must have the query's {}",
          keys.size(), queries.size());
  std::vector<Sequence> sequences(queries.size());
  for (int64_t i = 0, first_query = 0, first_key = 0; i < std::ssize(sequences); ++i) {
    sequences[i] = {i, first_query, queries[i], first_key, keys[i]};
    if (packs_queries) first_query += queries[i];
    if (packs_keys) first_key += keys[i];
  }
  return sequences;
}

bool are_both(const OptionalTensor& first, const OptionalTensor& second, const char* first_name,
              const char* second_name) {
  require(first.has_value() == second.has_value(),
          "{} is null, but {} is not; they must be given both or neither",
          first ? second_name : first_name, first ? first_name : second_name);
  return first.has_value();
}

void require_matching(const ByHead& query, const ByHead& key, const ByHead& value) {
  require(query.head.size % key.head.size == 0,
          "{} has {} heads; their number must divide the query's {}", key.name, key.head.size,
          query.head.size);
  require(key.column.size == query.column.size,
          "{} has a head size of {}; it must be the query's {}", key.name, key.column.size,
          query.column.size);
  require(without_last(value.shape()) == without_last(key.shape()),
          "{} is {} by block, token and head; it must be like {}, {}", value.name,
          without_last(value.shape()), key.name, without_last(key.shape()));
}

}  // namespace fh::attention
