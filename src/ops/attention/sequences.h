// What the entry points ask of their sequences: the lengths, and operands that fit each other.
#pragma once

#include "ops/attention/problem.h"

namespace fh::attention {

// A null array has no values.
struct Lengths {
  const char* name;
  Shape values;
};

// From running totals without a leading 0.
Shape lengths_from_totals(const Lengths& totals, int64_t tokens);
// No values mean `most`, and one value serves all.
Shape plain_lengths(const Lengths& given, int64_t count, int64_t most);

// Sequences that are packed lie one after another in their tensor.
std::vector<Sequence> sequences_of(const Shape& queries, bool packs_queries, const Shape& keys,
                                   bool packs_keys);

// Keys fit the queries, and values the keys.
void require_matching(const ByHead& query, const ByHead& key, const ByHead& value);

}  // namespace fh::attention
