// The indexer of sparse attention. A key's score is the sum over the heads of weight * relu(q . k).
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ops/attention/reading.h"
#include "ops/attention/sequences.h"
#include "ops/attention/sparse.h"
#include "runtime/threads.h"
#include "tensor/rules.h"

namespace fh::attention {
namespace {

constexpr int64_t kIndexWidth = 128;

// A score and its key's position as one number, which is greater for the better. NaN is the best.
uint64_t rank_of(float score, int64_t key) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  const uint32_t order = std::isnan(score) ? INT32_MAX * 2U
                         : bits >> 31 != 0 ? ~bits
                                           : bits | 1U << 31;
  return uint64_t{order} << 32 | ~static_cast<uint32_t>(key);
}
float score_in(uint64_t rank) {
  const auto order = static_cast<uint32_t>(rank >> 32);
  return std::bit_cast<float>(order >> 31 != 0 ? order & INT32_MAX : ~order);
}

class KeyIndexer final : public Plan {
 public:
  explicit KeyIndexer(const IndexerArguments& given) : batch_(given.batch, kIndexWidth) {
    const ByHead &query = batch_.query, &key = batch_.key;
    const int64_t heads = query.head.size,
                  count = given.indices.rank() > 0 ? given.indices.size(-1) : 1;
    weights_ = checked_like(given.weights, {query.type, ACL_FLOAT}, batch_.is_packed ? "TN" : "BSN",
                            query, heads, 1);
    indices_ = batch_.like_query(given.indices, {ACL_INT32}, 1, count);
    if (given.scores) scores_ = batch_.like_query(*given.scores, {query.type}, 1, count);
    const int64_t most_keys = batch_.table ? room_in(batch_.table, key) : key.token.size;
    require(most_keys <= INT32_MAX,
            "key has room for {} tokens in a sequence; it must have at most {}", most_keys,
            INT32_MAX);
    ranks_at_ = scratch_.reserve(8 * most_keys);
    query_at_ = scratch_.reserve(4 * heads * (kIndexWidth + 1));
    keys_at_ = scratch_.reserve(4 * kStepKeys * pitch_for(kIndexWidth));
    panel_at_ = scratch_.reserve(4 * kIndexWidth * kPanelPitch);
    if (are_disjoint(given.indices, given.scores)) threads_ = thread_limit();
  }

  const char* method() const override { return "attention/indexer"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const std::vector<Sequence> sequences = batch_.sequences(memory),
                                queries = each_query(sequences);
    for_each_padding_token(indices_, sequences, batch_.is_packed,
                           [&](int64_t block, int64_t token) {
                             write(memory, {block, token}, nullptr);
                           });
    double cycles = 0;
    for (const Sequence& each : queries)
      cycles +=
          static_cast<double>(each.keys) * static_cast<double>(4 * batch_.query.head.size + 60);
    const int threads = std::min(threads_, threads_for(cycles));
    const bool splits_keys = std::ssize(queries) < threads;
    parallel_for(splits_keys ? 1 : threads, std::ssize(queries), [&](int64_t i, int thread) {
      const Sequence& query = queries[i];
      uint8_t* share = scratch_.share(workspace, thread);
      auto* ranks = reinterpret_cast<uint64_t*>(share + ranks_at_);
      auto* rows = reinterpret_cast<float*>(share + query_at_);
      load_query(memory, query, rows);
      parallel_ranges(splits_keys ? threads : 1, ceil_div(query.keys, kStepKeys),
                      [&](int64_t begin, int64_t end, int inner) {
                        for (int64_t step = begin; step < end; ++step)
                          score(memory, query, rows, step * kStepKeys,
                                scratch_.share(workspace, thread + inner), ranks);
                      });
      write(memory, query, ranks);
    });
  }

 private:
  // Its heads, and then their weights.
  void load_query(const Addresses& memory, const Sequence& query, float* rows) const {
    const int64_t heads = batch_.query.head.size;
    for (int64_t head = 0; head < heads; ++head) {
      const auto load = [&](const ByHead& tensor, float* to) {
        const uint8_t* row = tensor.row(memory, query.block, query.first_query, head);
        widen_rows(tier_.attention, tensor,
                   {.rows = &row, .count = 1, .columns = tensor.column.size}, 0, 0, to, 0);
      };
      load(batch_.query, rows + head * kIndexWidth);
      load(weights_, rows + heads * kIndexWidth + head);
    }
  }

  void score(const Addresses& memory, const Sequence& query, const float* rows, int64_t first,
             uint8_t* share, uint64_t* ranks) const {
    const int64_t count = std::min(kStepKeys, query.keys - first), heads = batch_.query.head.size;
    auto *keys = reinterpret_cast<float*>(share + keys_at_),
         *panel = reinterpret_cast<float*>(share + panel_at_);
    Pointers pointers;
    locate_keys(memory, batch_.key, batch_.table, query, first, count, pointers);
    widen_rows(tier_.attention, batch_.key,
               {.rows = pointers.data(), .count = kStepKeys, .columns = kIndexWidth}, 0, 0, keys,
               pitch_for(kIndexWidth));
    tier_.attention.transpose(keys, pitch_for(kIndexWidth), kStepKeys, kIndexWidth, panel,
                              kPanelPitch);
    float scores[kStepKeys] = {};
    tier_.attention.add_index_scores(rows, rows + heads * kIndexWidth, heads, kIndexWidth, panel,
                                     scores);
    for (int64_t i = 0; i < count; ++i) ranks[first + i] = rank_of(scores[i], first + i);
  }

  void write(const Addresses& memory, const Sequence& query, uint64_t* ranks) const {
    const int64_t count = indices_.column.size, found = std::min(count, query.keys);
    std::nth_element(ranks, ranks + found, ranks + query.keys, std::greater());
    std::sort(ranks, ranks + found, std::greater());
    uint8_t* indices = indices_.row(memory, query.block, query.first_query, 0);
    for (int64_t i = 0; i < count; ++i)
      store_unaligned(indices + i * indices_.column.stride,
                      i < found ? ~static_cast<int32_t>(ranks[i]) : -1);
    for (int64_t i = 0; scores_ && i < count; ++i) {
      const float score = i < found ? score_in(ranks[i]) : -std::numeric_limits<float>::infinity();
      kernels_.convert(
          ACL_FLOAT, &score, scores_.type,
          scores_.row(memory, query.block, query.first_query, 0) + i * scores_.column.stride, 1);
    }
  }

  SparseBatch batch_;
  ByHead weights_, indices_, scores_;
  int64_t ranks_at_, query_at_, keys_at_, panel_at_;
};

}  // namespace

PlanPointer plan_indexer(const IndexerArguments& given) {
  return std::make_shared<KeyIndexer>(given);
}

}  // namespace fh::attention
