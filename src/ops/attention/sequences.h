// What the entry points ask of their sequences: the lengths, and operands that fit each other.
#pragma once

#include "ops/attention/problem.h"

namespace fh::attention {

// A null array has no values.
struct Lengths {
  const char* name;
  Shape values;
};

// No values mean `most`, and one value serves all.
Shape plain_lengths(const Lengths& given, int64_t count, int64_t most);

// Packed sequences have running totals, without a leading 0.
Shape lengths_in(const ByHead& tensor, bool is_packed, const Lengths& given);

ByHead checked_table(const Tensor& table);
// The most keys that a row of the table can list.
int64_t room_in(const ByHead& table, const ByHead& cache);
Shape paged_lengths(const ByHead& table, const ByHead& cache, const Lengths& given, int64_t count);

// Sequences that are packed lie one after another in their tensor.
std::vector<Sequence> sequences_of(const Shape& queries, bool packs_queries, const Shape& keys,
                                   bool packs_keys);

// Refuses one without the other.
bool are_both(const OptionalTensor& first, const OptionalTensor& second, const char* first_name,
              const char* second_name);

// Keys fit the queries, and values the keys.
void require_matching(const ByHead& query, const ByHead& key, const ByHead& value);

}  // namespace fh::attention
