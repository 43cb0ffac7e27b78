// Process-wide settings. Each is read from the environment at its first use, unless set before.
// A getter throws when its variable holds a value that is not understood.
#pragma once

#include "kernels/tiers.h"
#include "runtime/chip.h"

namespace fh {

const Tier& active_tier();
void set_isa(const char* name);

const Host& active_host();
void set_tuning(const char* name);

int thread_limit();
void set_thread_limit(int count);

Chip active_chip();
void set_chip(const char* name);
// The chip whose rules this thread's calls obey: the active one, or any while it is exempt.
Chip ruling_chip();
bool is_exempt();
// Returns what it was.
bool set_exempt(bool exempt);

// In bytes, of each of the devices that share the host. The host is asked only once.
size_t device_capacity(int devices = 1);

bool is_checking();
void set_checking(bool enabled);

bool logs_calls();
bool logs_failures() noexcept;
void set_logging(bool enabled);

// Reads every setting, so that a bad one is reported by whichever call comes first.
void validate_settings();

}  // namespace fh
