// Foothill's own settings and queries.
#include "runtime/settings.h"

#include <array>

#include "capi/guard.h"
#include "chips/enforce.h"
#include "foothill/foothill.h"
#include "runtime/executor.h"
#include "runtime/memory.h"

using namespace fh;

const char* foothillGetVersion() { return FOOTHILL_VERSION; }

aclnnStatus foothillSetIsa(const char* isa) {
  return guard(__func__, [&] { set_isa(isa); });
}

aclnnStatus foothillGetIsa(const char** isa) {
  return guard(__func__, [&] { *non_null(isa, "isa") = active_tier().name; });
}

aclnnStatus foothillSetTuning(const char* tuning) {
  return guard(__func__, [&] { set_tuning(tuning); });
}

aclnnStatus foothillGetTuning(const char** tuning) {
  return guard(__func__, [&] { *non_null(tuning, "tuning") = active_host().name; });
}

aclnnStatus foothillSetNumThreads(int threads) {
  return guard(__func__, [&] { set_thread_limit(threads); });
}

aclnnStatus foothillGetNumThreads(int* threads) {
  return guard(__func__, [&] { *non_null(threads, "threads") = thread_limit(); });
}

aclnnStatus foothillSetSoc(const char* soc) {
  return guard(__func__, [&] { set_chip(soc); });
}

aclnnStatus foothillGetSoc(const char** soc) {
  return guard(__func__, [&] {
    const Chip chip = active_chip();
    *non_null(soc, "soc") = chip.family != kAnyChip ? chip.name : nullptr;
  });
}

aclnnStatus foothillDescribeSoc(const char** family, int* version, size_t* bytes) {
  return guard(__func__, [&] {
    const Chip chip = active_chip();
    non_null(family, "family");
    non_null(bytes, "bytes");
    *non_null(version, "version") = chip.version;
    *bytes = static_cast<size_t>(chip.mebibytes) << 20;
    *family = chip.family != kAnyChip ? name_of(chip.family) : nullptr;
  });
}

bool foothillExemptThread(bool exempt) { return set_exempt(exempt); }

aclnnStatus foothillGetDeviceCapacity(int devices, size_t* bytes) {
  return guard(__func__, [&] { *non_null(bytes, "bytes") = device_capacity(devices); });
}

aclnnStatus foothillGetSupportMatrix(const char** markdown) {
  return guard(__func__, [&] {
    static const auto* const text = new std::string(support_matrix());
    *non_null(markdown, "markdown") = text->c_str();
  });
}

aclnnStatus foothillSetCheck(bool enabled) {
  return guard(__func__, [&] { set_checking(enabled); });
}

aclnnStatus foothillGetCheck(bool* enabled) {
  return guard(__func__, [&] { *non_null(enabled, "enabled") = is_checking(); });
}

aclnnStatus foothillRegisterMemory(void* address, size_t size) {
  return guard(__func__, [&] { register_memory(address, size); });
}

aclnnStatus foothillUnregisterMemory(void* address) {
  return guard(__func__, [&] { release(MemoryKind::kRegistered, address, "address"); });
}

aclnnStatus foothillSetLog(bool enabled) {
  return guard(__func__, [&] { set_logging(enabled); });
}

aclnnStatus foothillGetLog(bool* enabled) {
  return guard(__func__, [&] { *non_null(enabled, "enabled") = logs_calls(); });
}

aclnnStatus foothillGetKernelName(const aclOpExecutor* executor, const char** name) {
  return guard(__func__, [&] {
    thread_local std::array<char, 64> text;
    non_null(name, "name");
    text[kernel_name_of(non_null(executor, "executor")).copy(text.data(), text.size() - 1)] = '\0';
    *name = text.data();
  });
}
