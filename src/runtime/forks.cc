#include "runtime/forks.h"

#include <link.h>
#include <omp.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>

namespace fh {
namespace {

constexpr std::string_view kPoolLibrary = "libgomp";

constinit std::atomic<bool> lost_pool{false};

std::string text_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

bool was_forked_without_exec() {
  constexpr unsigned kForkNoExec = 0x40;
  constexpr int kFieldsBeforeFlags = 6;
  const std::string stat = text_of("/proc/self/stat");
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < kFieldsBeforeFlags; ++field) fields >> skipped;
  unsigned flags = 0;
  return fields >> flags && (flags & kForkNoExec) != 0;
}

// Had this library brought it in, it would stand later in the loader's list.
bool pool_library_came_first() {
  enum Found { kNeither, kPool, kThisLibrary };
  const auto identify = [](dl_phdr_info* library, size_t /*size*/, void* /*data*/) -> int {
    if (std::string_view(library->dlpi_name).find(kPoolLibrary) != std::string_view::npos)
      return kPool;
    const uintptr_t own = std::bit_cast<uintptr_t>(&lost_pool) - library->dlpi_addr;
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (own - segment.p_vaddr < segment.p_memsz) return kThisLibrary;
    }
    return kNeither;
  };
  return dl_iterate_phdr(identify, nullptr) == kPool;
}

// A daemon's parent is no longer the process that it was forked from.
bool parent_may_have_had_pool() {
  const std::string parent = "/proc/" + std::to_string(getppid());
  std::error_code unreadable;
  return !std::filesystem::equivalent(parent + "/exe", "/proc/self/exe", unreadable) ||
         text_of(parent + "/maps").find(kPoolLibrary) != std::string::npos;
}

thread_local bool has_ended_pool = false;

// Each thread has its own pool, and a child has only the thread that forked. This fails inside a
// parallel region.
void end_pool() {
  has_ended_pool = !lost_pool && omp_pause_resource_all(omp_pause_soft) == 0;
  proven_team_size = 1;
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(end_pool, nullptr, [] { lost_pool = !has_ended_pool; });
  // Those handlers miss a fork from before this library was loaded.
  lost_pool = was_forked_without_exec() && pool_library_came_first() && parent_may_have_had_pool();
}

}  // namespace

bool may_have_lost_pool() { return lost_pool; }

}  // namespace fh
