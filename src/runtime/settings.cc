#include "runtime/settings.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "kernels/cpu.h"
#include "runtime/host_limits.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr int kMaxThreads = 1024;

// Empty when unset; lower-case, and without the blanks and carriage returns of an edited script.
std::string normalized(const char* text) {
  std::string value = text != nullptr ? text : "";
  value.erase(0, value.find_first_not_of(" \t\r\n"));
  value.erase(value.find_last_not_of(" \t\r\n") + 1);
  for (char& letter : value) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return value;
}

class Setting {
 public:
  using Parser = int (*)(const char* name, const char* text);
  constexpr Setting(const char* variable, Parser parse) : variable_(variable), parse_(parse) {}

  int get() {
    int value = value_;
    if (value != kUnread) return value;
    const int parsed = parse_(variable_, std::getenv(variable_));
    return value_.compare_exchange_strong(value, parsed) ? parsed : value;
  }
  void set(int value) { value_ = value; }
  void reset() { value_ = kUnread; }

 private:
  static constexpr int kUnread = -1;
  const char* variable_;
  Parser parse_;
  std::atomic<int> value_{kUnread};
};

// The position in tiers() of the best usable one at or below the named one; without a name, the
// end.
int parse_isa(const char* name, const char* text) {
  const std::string wanted = normalized(text);
  std::vector<const char*> names;
  int best = 0;
  for (const Tier& tier : tiers()) {
    if (cpu_has(tier.features)) best = static_cast<int>(names.size());
    if (wanted == tier.name) return best;
    names.push_back(tier.name);
  }
  require(wanted.empty(), "{} is \"{}\"; it must be {}", name, wanted, choices(names));
  return static_cast<int>(names.size());
}

// The position in hosts().
int parse_tuning(const char* name, const char* text) {
  const std::string given = normalized(text),
                    wanted = given.empty() ? host_of(cpu_model()).name : given;
  std::vector<const char*> names;
  for (const Host& host : hosts()) {
    if (wanted == host.name) return static_cast<int>(names.size());
    names.push_back(host.name);
  }
  refuse("{} is \"{}\"; it must be {}", name, wanted, choices(names));
}

// 0 unless the text is wholly a thread count.
int thread_count_in(std::string_view text) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  return error == std::errc() && end == text.end() && count >= 1 && count <= kMaxThreads ? count
                                                                                         : 0;
}

int parse_threads(const char* name, const char* text) {
  const std::string own = normalized(text);
  if (!own.empty()) {
    const int count = thread_count_in(own);
    require(count > 0, "{} is \"{}\"; it must be a whole number from 1 to {}", name, own,
            kMaxThreads);
    return count;
  }
  // OMP_NUM_THREADS may list a count for each level of nesting.
  const std::string shared = normalized(std::getenv("OMP_NUM_THREADS"));
  const int count = thread_count_in(std::string_view(shared).substr(0, shared.find(',')));
  return count > 0 ? count : std::clamp(std::min(omp_get_num_procs(), cpu_quota()), 1, kMaxThreads);
}

int parse_chip(const char* name, const char* text) { return chip_number(name, normalized(text)); }

int parse_switch(const char* name, const char* text) {
  const std::string value = normalized(text);
  require(value.empty() || value == "0" || value == "1", "{} is \"{}\"; it must be 0 or 1", name,
          value);
  return value == "1" ? 1 : 0;
}

// In MiB, or 0 for the default.
int parse_memory(const char* name, const char* text) {
  const std::string value = normalized(text);
  if (value.empty()) return 0;
  int count = 0;
  const char* unit = std::from_chars(value.data(), value.data() + value.size(), count).ptr;
  const int64_t mebibytes = normalized(unit) == "gib"   ? int64_t{1024} * count
                            : normalized(unit) == "mib" ? count
                                                        : 0;
  require(mebibytes > 0 && mebibytes <= INT_MAX,
          "{} is \"{}\"; it must be a whole number of MiB or GiB, such as 512MiB or 64GiB", name,
          value);
  return static_cast<int>(mebibytes);
}

constinit Setting isa("FOOTHILL_ISA", parse_isa);
constinit Setting tuning("FOOTHILL_TUNING", parse_tuning);
constinit Setting thread_count("FOOTHILL_NUM_THREADS", parse_threads);
constinit Setting chip("FOOTHILL_SOC", parse_chip);
constinit Setting checking("FOOTHILL_CHECK", parse_switch);
constinit Setting logging("FOOTHILL_LOG", parse_switch);
constinit Setting device_mebibytes("FOOTHILL_DEVICE_MEMORY", parse_memory);
constinit thread_local bool exemption = false;

}  // namespace

const Tier& active_tier() {
  const int named = isa.get();
  return named < std::ssize(tiers()) ? tiers()[named] : fastest_tier(active_host());
}
void set_isa(const char* name) { isa.set(parse_isa("isa", name)); }

const Host& active_host() { return hosts()[tuning.get()]; }
void set_tuning(const char* name) { tuning.set(parse_tuning("tuning", name)); }

int thread_limit() { return thread_count.get(); }

void set_thread_limit(int count) {
  require(count >= 0 && count <= kMaxThreads,
          "threads is {}; it must be 1 to {}, or 0 for the default", count, kMaxThreads);
  count == 0 ? thread_count.reset() : thread_count.set(count);
}

Chip active_chip() { return chip_at(chip.get()); }
void set_chip(const char* name) { chip.set(parse_chip("soc", name)); }

Chip ruling_chip() { return chip_at(exemption ? 0 : chip.get()); }
bool is_exempt() { return exemption; }
bool set_exempt(bool exempt) { return std::exchange(exemption, exempt); }

size_t device_capacity(int devices) {
  require(devices > 0, "devices is {}; it must be at least 1", devices);
  if (const size_t chosen = device_mebibytes.get(); chosen != 0) return chosen << 20;
  // A server fills the device, and its processes need memory beside it.
  static const int64_t shared = spare_memory() / 4 * 3;
  return std::min(int64_t{active_chip().mebibytes} << 20, shared / devices);
}

bool is_checking() { return checking.get() != 0; }
void set_checking(bool enabled) { checking.set(enabled ? 1 : 0); }

bool logs_calls() { return logging.get() != 0; }

bool logs_failures() noexcept {
  try {
    return logs_calls();
  } catch (const std::exception&) {
    return true;  // Whoever mistyped FOOTHILL_LOG wanted to see failures, this one first.
  }
}

void set_logging(bool enabled) { logging.set(enabled ? 1 : 0); }

void validate_settings() {
  for (Setting* setting :
       {&isa, &tuning, &thread_count, &chip, &checking, &logging, &device_mebibytes})
    setting->get();
}

}  // namespace fh
