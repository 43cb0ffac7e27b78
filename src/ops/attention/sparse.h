// Sparse attention: an indexer chooses each query's keys, and attention sees only those.
#pragma once

#include "ops/attention/problem.h"
#include "ops/common/elements.h"

namespace fh::attention {

struct SparseArguments {
  Tensor query, key;
  OptionalTensor table, query_lengths, key_lengths;
  const char *query_layout, *key_layout;
  int64_t sparse_mode;
};

// What the two operators share. Their lengths are data, so a graph needs no update.
struct SparseBatch {
  SparseBatch(const SparseArguments& given, int64_t width);

  // Checks the lengths and the block table.
  std::vector<Sequence> sequences(const Addresses& memory) const;
  // A tensor with the query's leading axes, and then these.
  ByHead like_query(const Tensor& tensor, const TypeSet& types, int64_t heads, int64_t width) const;
  ByHead like_key(const Tensor& tensor, int64_t width) const;

  ByHead query, key, table;
  Elements query_lengths, key_lengths;
  bool is_packed, is_causal;
};

// Each query as a sequence of its own, with the keys that it may see.
std::vector<Sequence> each_query(const std::vector<Sequence>& sequences);

struct IndexerArguments {
  SparseArguments batch;
  Tensor weights, indices;
  OptionalTensor scores;
};

PlanPointer plan_indexer(const IndexerArguments& given);

struct SparseAttentionArguments {
  SparseArguments batch;
  Tensor value, indices;
  OptionalTensor query_rope, key_rope;
  double scale;
  Tensor out;
  OptionalTensor peaks, totals;
};

PlanPointer plan_sparse_attention(const SparseAttentionArguments& given);

}  // namespace fh::attention
