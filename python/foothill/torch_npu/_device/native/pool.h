// The memory of graphs. What is freed in a capture serves later tensors of any graph in that pool.
#pragma once

#include <c10/core/Storage.h>

#include <map>
#include <memory>

#include "books.h"

namespace foothill {

class Pool {
 public:
  // `make` gets a new block, if no free one is large enough.
  template <typename Make>
  static c10::DataPtr allocate(const std::shared_ptr<Pool>& pool, size_t size, const Make& make) {
    auto lock = lock_books();
    const auto fitting = pool->free_.lower_bound(size);
    decltype(free_)::node_type block;
    if (fitting != pool->free_.end()) block = pool->free_.extract(fitting);
    lock.unlock();
    auto* loan = block ? new Loan{pool, block.key(), std::move(block.mapped())}
                       : new Loan{pool, size, make(size)};
    return {loan->block.get(), loan, give_back, loan->block.device()};
  }

  // The same bytes, with no claim on them but that they stay in their pool. Any other storage is
  // returned as it is.
  static c10::Storage unowned(const c10::Storage& storage) {
    const c10::DataPtr& bytes = storage.data_ptr();
    if (bytes.get_deleter() != give_back) return storage;
    auto* pool = new std::shared_ptr<Pool>(static_cast<Loan*>(bytes.get_context())->pool);
    const auto release = [](void* held) { delete static_cast<std::shared_ptr<Pool>*>(held); };
    return {c10::Storage::use_byte_size_t(), storage.nbytes(),
            c10::DataPtr(bytes.get(), pool, release, bytes.device())};
  }

 private:
  struct Loan {
    std::shared_ptr<Pool> pool;
    size_t size;
    c10::DataPtr block;
  };

  static void give_back(void* context) {
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(context));
    const auto lock = lock_books();
    loan->pool->free_.emplace(loan->size, std::move(loan->block));
  }

  std::multimap<size_t, c10::DataPtr> free_;
};

// Of this thread's capture.
inline thread_local std::shared_ptr<Pool> current_pool;

}  // namespace foothill
