#include "ops/attention/sparse.h"

#include <algorithm>

#include "ops/attention/sequences.h"
#include "ops/attention/worker.h"
#include "runtime/threads.h"
#include "tensor/rules.h"

namespace fh::attention {
namespace {

class SparseAttention final : public Plan {
 public:
  SparseAttention(const SparseBatch& batch, const ByHead& indices, Problem problem)
      : batch_(batch), indices_(indices), setting_(std::move(problem), tier_, host_, scratch_) {
    if (setting_.problem.outputs_are_disjoint) threads_ = thread_limit();
    scratch_.reserve_common(4 * Schedule::kMostPartials * setting_.partial_floats());
  }

  const char* method() const override { return "attention/sparse"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    Setting setting = setting_;
    Problem& problem = setting.problem;
    problem.sequences = batch_.sequences(memory);
    std::vector<Sequence> queries = each_query(problem.sequences);
    const int64_t count = indices_.column.size;
    std::vector<int32_t> chosen(queries.size() * count);
    write_padding(problem, memory);
    const int threads = std::min(threads_, threads_for(16 * static_cast<double>(chosen.size())));
    parallel_for(threads, std::ssize(queries), [&](int64_t i, int /*thread*/) {
      choose(memory, queries[i], chosen.data() + i * count);
    });
    problem.sequences = std::move(queries);
    const Schedule schedule(problem);
    run_schedule(setting, schedule, std::min(threads_, threads_for(schedule.cycles())), scratch_,
                 memory, workspace);
  }

 private:
  // Keeps the indices that the query may see, once each, in the cache's order.
  void choose(const Addresses& memory, Sequence& query, int32_t* chosen) const {
    const uint8_t* row = indices_.row(memory, query.block, query.first_query, 0);
    int32_t* end = chosen;
    for (int64_t i = 0; i < indices_.column.size; ++i) {
      const auto key = load_unaligned<int32_t>(row + i * indices_.column.stride);
      if (key >= 0 && key < query.keys) *end++ = key;
    }
    std::sort(chosen, end);
    query.keys = std::unique(chosen, end) - chosen;
    query.chosen = chosen;
  }

  SparseBatch batch_;
  ByHead indices_;
  Setting setting_;
};

}  // namespace

SparseBatch::SparseBatch(const SparseArguments& given, int64_t width)
    : query_lengths(given.query_lengths),
      key_lengths(given.key_lengths),
      is_causal(given.sparse_mode == 3) {
  const std::string_view layout = non_null(given.query_layout, "queryLayout"),
                         key_layout = non_null(given.key_layout, "keyLayout");
  is_packed = layout == "TND";
  require(is_packed || layout == "BSND", R"(queryLayout is "{}"; it must be BSND or TND)", layout);
  require(key_layout == layout || key_layout == "PA_BSND",
          R"(keyLayout is "{}"; it must be the query's, {}, or PA_BSND)", key_layout, layout);
  require(is_causal || given.sparse_mode == 0, "sparseMode is {}; it must be 0 or 3",
          given.sparse_mode);
  require(given.table.has_value() == (key_layout == "PA_BSND"),
          "blockTableOptional is {}; it must be given if keyLayout is PA_BSND, and only then",
          given.table ? "given" : "null");
  require_dtype(given.query, kHalfTypes);
  require_rank(given.query, std::ssize(layout), std::ssize(layout));
  require_nd(given.query);
  query = by_head(given.query, layout);
  require(query.head.size > 0 && query.column.size == width,
          "query has shape {}; it must have a head, and end in {}", given.query.shape, width);
  if (given.table) table = checked_table(*given.table);
  const std::string_view key_axes = table ? "BSND" : layout;
  require_rank(given.key, std::ssize(key_axes), std::ssize(key_axes));
  key = by_head(given.key, key_axes);
  require(!table || key.token.size > 0, "key has shape {}; its blocks must not be empty",
          given.key.shape);
  like_key(given.key, width);
  for (const OptionalTensor& lengths : {given.query_lengths, given.key_lengths}) {
    if (!lengths) continue;
    require_dtype(*lengths, {ACL_INT32});
    require_rank(*lengths, 1, 1);
    require_nd(*lengths);
  }
}

ByHead SparseBatch::like_query(const Tensor& tensor, const TypeSet& types, int64_t heads,
                               int64_t width) const {
  return checked_like(tensor, types, is_packed ? "TND" : "BSND", query, heads, width);
}

ByHead SparseBatch::like_key(const Tensor& tensor, int64_t width) const {
  return checked_like(tensor, {query.type}, is_packed && !table ? "TND" : "BSND", key, 1, width);
}

std::vector<Sequence> SparseBatch::sequences(const Addresses& memory) const {
  const auto read = [&](const Elements& lengths, const char* name) {
    return Lengths{name, lengths ? lengths.integers(memory) : Shape()};
  };
  const Shape queries = lengths_in(query, is_packed, read(query_lengths, "queryLengthsOptional"));
  const Lengths given = read(key_lengths, "keyLengthsOptional");
  std::vector<Sequence> all =
      sequences_of(queries, is_packed,
                   table ? paged_lengths(table, key, given, std::ssize(queries))
                         : lengths_in(key, is_packed, given),
                   is_packed && !table);
  require_pages(memory, table, key, all);
  for (Sequence& each : all) each.after = is_causal ? each.keys - each.queries : kUnbounded;
  return all;
}

std::vector<Sequence> each_query(const std::vector<Sequence>& sequences) {
  std::vector<Sequence> queries;
  for (const Sequence& each : sequences) {
    for (int64_t i = 0; i < each.queries; ++i) {
      queries.push_back({each.block, each.first_query + i, 1, each.first_key,
                         std::clamp<int64_t>(i + each.after + 1, 0, each.keys)});
    }
  }
  return queries;
}

PlanPointer plan_sparse_attention(const SparseAttentionArguments& given) {
  const SparseBatch batch(given.batch, kLatentWidth);
  const ByHead& query = batch.query;
  const int64_t heads = query.head.size;
  Problem problem{.query = query,
                  .out = batch.like_query(given.out, {query.type}, heads, kLatentWidth),
                  .keys = {{batch.key}},
                  .values = {{batch.like_key(given.value, kLatentWidth)}},
                  .table = batch.table,
                  .is_packed = batch.is_packed,
                  .outputs_are_disjoint = are_disjoint(given.out, given.peaks, given.totals),
                  .scale = static_cast<float>(given.scale)};
  const ByHead indices = batch.like_query(given.indices, {ACL_INT32}, 1,
                                          given.indices.rank() > 0 ? given.indices.size(-1) : 1);
  if (are_both(given.query_rope, given.key_rope, "queryRopeOptional", "keyRopeOptional")) {
    problem.query_rope = batch.like_query(*given.query_rope, {query.type}, heads, kRotaryWidth);
    problem.key_rope = batch.like_key(*given.key_rope, kRotaryWidth);
  }
  if (are_both(given.peaks, given.totals, "softmaxMaxOptional", "softmaxSumOptional")) {
    const std::string_view axes = batch.is_packed ? "1TN" : "B1SN";
    problem.peaks = checked_like(*given.peaks, {ACL_FLOAT}, axes, query, heads, 1);
    problem.totals = checked_like(*given.totals, {ACL_FLOAT}, axes, query, heads, 1);
  }
  return std::make_shared<SparseAttention>(batch, indices, std::move(problem));
}

}  // namespace fh::attention
