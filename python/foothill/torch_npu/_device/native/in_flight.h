// Checked mode: what torch's streams would still have in flight on a chip.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/Storage.h>
#include <c10/core/Stream.h>

#include <atomic>
#include <cstring>
#include <list>
#include <set>
#include <string>

#include "books.h"
#include "order.h"

namespace foothill {

using fh::Footprint;
using Order = fh::Order<c10::StreamId>;
using Progress = Order::Progress;

// foothillGetCheck.
inline int (*get_check)(bool* enabled) = nullptr;

// Each is known by its start.
inline auto* const pinned_blocks = new Blocks<const void*>;

// A non-blocking copy to or from pinned memory, until the host has waited for it.
class Transfer {
 public:
  // The copy has been made. A download's values are held back, and poison stands in their place.
  Transfer(c10::Storage owner, const Footprint& memory, bool is_download, std::string description)
      : description(std::move(description)),
        memory(memory),
        is_download(is_download),
        owner_(std::move(owner)),
        values_(is_download ? bytes() : ""),
        digest_(is_download ? 0 : digest()) {
    if (is_download) std::memset(start(), 0xFF, bytes().size());
  }

  // False if the host has changed what an upload was still to read.
  bool complete() const {
    if (is_download) std::memcpy(start(), values_.data(), values_.size());
    return is_download || digest() == digest_;
  }

  // Stands for the copy among its stream's results.
  Footprint token() const { return {this, 1}; }

  const std::string description;
  const Footprint memory;
  const bool is_download;
  bool is_reported = false;

 private:
  char* start() const { return std::bit_cast<char*>(memory.begin()); }
  std::string_view bytes() const { return {start(), memory.end() - memory.begin()}; }
  size_t digest() const { return std::hash<std::string_view>()(bytes()); }

  c10::Storage owner_;
  std::string values_;
  size_t digest_;
};

class InFlight {
 public:
  // Never destroyed, since tensors may outlive every static.
  static InFlight& get() {
    static auto* books = new InFlight;
    return *books;
  }

  // Once checked mode is turned off, everything counts as finished.
  static bool is_followed() {
    bool is_on = false;
    get_check(&is_on);
    if (is_on != is_in_use_ && is_in_use_.exchange(is_on) && !is_on) get().finish_all();
    return is_on;
  }

  // The caller holds the books' lock.
  static void forget(const void* block, size_t size) {
    if (is_in_use_) get().order_.forget({block, size});
  }

  void require_ready(const char* call, const char* name, const Footprint& memory,
                     c10::StreamId stream) {
    const auto lock = lock_books();
    const Order::Result* result = order_.unready(memory, stream);
    TORCH_CHECK(result == nullptr, call, ": ", name, " holds ", result->name, " of ", result->call,
                " on stream ", result->stream, ", which may not have run yet; make stream ", stream,
                " wait for it first, with wait_stream or wait_event");
  }

  void note(const char* call, const char* name, const Footprint& memory, c10::StreamId stream) {
    const auto lock = lock_books();
    order_.note(call, name, memory, stream);
  }

  Progress progress_of(c10::StreamId stream) {
    if (!is_followed()) return {};
    const auto lock = lock_books();
    return order_.progress_of(stream);
  }

  void stream_waits(c10::StreamId stream, const Progress& event) {
    if (!is_followed()) return;
    const auto lock = lock_books();
    order_.wait(event, stream);
  }

  void host_waits(const Progress& event) {
    if (!is_followed()) return;
    auto lock = lock_books();
    order_.wait(event, std::nullopt);
    settle(std::move(lock), std::nullopt);
  }
  void host_waits_for(c10::StreamId stream) { host_waits(progress_of(stream)); }
  void host_waits_for_all() {
    if (is_followed()) finish_all();
  }

  // After a collective, another rank's host can learn that these have run, and tell this one.
  void finish_uploads(c10::StreamId stream) {
    if (is_followed()) settle(lock_books(), stream);
  }

  void start_transfer(const c10::Storage& host, const Footprint& memory, bool is_download,
                      std::string description, c10::StreamId stream) {
    Transfers made;
    const Transfer& transfer = made.emplace_back(host, memory, is_download, std::move(description));
    const void* block = block_of(memory);
    const auto lock = lock_books();
    order_.note("aten::copy_", "the pinned tensor", transfer.token(), stream);
    transfers_[block].splice(transfers_[block].end(), made);
  }

  // Before a stream reads or writes pinned memory. The copies that it follows give way to it.
  void make_way(const char* call, const Footprint& memory, bool writes, c10::StreamId stream) {
    const void* block = block_of(memory);
    Transfers done;  // Freed after the lock is.
    const auto lock = lock_books();
    const auto found = transfers_.find(block);
    if (found == transfers_.end()) return;
    complete(found->second, done, [&](const Transfer& each) {
      if (!each.memory.overlaps(memory)) return false;
      const Order::Result* other = order_.unready(each.token(), stream);
      const bool only_read = !writes && !each.is_download;
      if (only_read) return other == nullptr && memory.covers(each.memory);
      TORCH_CHECK(other == nullptr, call, ": the pinned tensor is in use by ", each.description,
                  ", which may not have run yet; make stream ", stream,
                  " wait for it first, with wait_stream or wait_event");
      return true;
    });
  }

  // Describes a download into the memory that the host has not waited for, but each only once.
  std::optional<std::string> newly_early_download(const Footprint& memory) {
    const void* block = block_of(memory);
    const auto lock = lock_books();
    const auto found = transfers_.find(block);
    if (found == transfers_.end()) return std::nullopt;
    for (Transfer& each : found->second) {
      if (each.is_download && each.memory.overlaps(memory) &&
          !std::exchange(each.is_reported, true))
        return each.description;
    }
    return std::nullopt;
  }

 private:
  using Transfers = std::list<Transfer>;  // So that each keeps its address.

  static const void* block_of(const Footprint& memory) {
    return pinned_blocks->find(std::bit_cast<void*>(memory.begin())).value_or(nullptr);
  }

  template <typename Test>
  void complete(Transfers& pending, Transfers& done, const Test& is_due) {
    for (auto next = pending.begin(); next != pending.end();) {
      const auto each = next++;
      if (!is_due(*each)) continue;
      done.splice(done.end(), pending, each);
      order_.forget(each->token());
      if (!each->complete()) rewritten_.insert(each->description);
    }
  }

  // Completes the copies that the host has waited for, or the uploads that a stream has. Then it
  // lets go of the lock, and reports.
  void settle(std::unique_lock<std::mutex> lock, std::optional<c10::StreamId> stream) {
    Transfers done;  // Freed after the lock is.
    for (auto& [block, pending] : transfers_) {
      complete(pending, done, [&](const Transfer& each) {
        return !(stream && each.is_download) && order_.unready(each.token(), stream) == nullptr;
      });
    }
    std::erase_if(transfers_, [](const auto& each) { return each.second.empty(); });
    const std::set<std::string> copies = std::exchange(rewritten_, {});
    lock.unlock();
    for (const std::string& copy : copies) {
      torch::jit::Stack given{copy};
      c10::Dispatcher::singleton()
          .findSchemaOrThrow("foothill::warn_of_rewrite", "")
          .callBoxed(&given);
    }
  }

  void finish_all() {
    auto lock = lock_books();
    order_.finish_all();
    settle(std::move(lock), std::nullopt);
  }

  static inline std::atomic<bool> is_in_use_ = false;
  Order order_;
  std::map<const void*, Transfers> transfers_;  // By their pinned block.
  std::set<std::string> rewritten_;  // Such uploads are reported when the host next waits.
};

}  // namespace foothill
