// Registers the device with torch. It is one translation unit, since torch's headers are most of
// the time that the first use waits for.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/transformers/attention.h>
#include <sys/mman.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <unistd.h>

#include <bit>
#include <set>

#include "autocast.h"
#include "collectives.h"
#include "plans.h"
#include "replay.h"
#include "types.h"

namespace foothill {
namespace {

constexpr c10::DispatchKey kKey = c10::DispatchKey::PrivateUse1;

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return Guard().deviceCount(); }
  c10::DeviceIndex getCurrentDevice() const override { return current_index; }
  void setCurrentDevice(c10::DeviceIndex index) const override { Guard().setDevice({kNpu, index}); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    return Guard().exchangeDevice({kNpu, index}).index();
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }
  c10::Device getDeviceFromPtr(void* /*data*/) const override { return current_device(); }
  bool isPinnedPtr(const void* data) const override {
    return pinned_blocks->find(data).has_value();
  }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(index);
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return at::make_generator<Generator>(checked_index(index));
  }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t size) const override {
    abandon_trace();
    untile(storage);
    TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
    const c10::DeviceGuard guard(storage.device());
    c10::DataPtr bytes = allocator->allocate(size);
    const size_t kept = std::min(size, storage.nbytes());
    if (kept > 0) std::memcpy(bytes.get(), storage.data(), kept);
    storage.set_data_ptr(std::move(bytes));
    storage.set_nbytes(size);
  }
};

at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                         std::optional<at::Device> device, std::optional<bool> pinned) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  if (!recording) require_idle_stream();
  const c10::OptionalDeviceGuard guard(device);
  return traced(at::detail::empty_strided_generic(
      size, stride, allocator, c10::DispatchKeySet(kKey), c10::dtype_or_default(dtype)));
}

at::Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
                 std::optional<bool> pinned, std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  if (!recording) require_idle_stream();
  const c10::OptionalDeviceGuard guard(device);
  return traced(at::detail::empty_generic(size, allocator, c10::DispatchKeySet(kKey),
                                          c10::dtype_or_default(dtype), format));
}

at::Tensor& set_empty(at::Tensor& self) { return self.set_(at::empty({0}, self.options())); }

// The CPU's draws from the host's generator, and has no argument for another.
std::tuple<at::Tensor, at::Tensor> dropout(const at::Tensor& x, double p,
                                           std::optional<bool> train) {
  if (!train.value_or(true)) return {x.clone(), at::ones_like(x, at::kBool)};
  const at::Tensor kept = at::empty_like(x, at::kBool).bernoulli_(1 - p);
  return {x.mul(kept).mul_(p == 1 ? 0 : 1 / (1 - p)), kept};
}

// A server zeroes a cache of many gigabytes. Pages that the system takes back read as zeros, and
// cost nothing until they are written.
void zero(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  constexpr size_t kFewestBytes = 4 << 20;
  const at::Tensor& self = stack->back().toTensor();
  require_chip_types(op, *stack);
  if (is_few_plain_bytes(self, kFewestBytes)) {
    submit(std::make_shared<Zeroing>(self), self);
    return;
  }
  abandon_trace();
  if (recording || self.nbytes() < kFewestBytes || !self.is_non_overlapping_and_dense() ||
      self.storage().data_ptr().get_deleter() != Ledger::leave)
    return on_one_device(op, stack);
  require_idle_stream();
  const size_t page = sysconf(_SC_PAGESIZE);
  char* start = static_cast<char*>(self.mutable_data_ptr());
  const size_t lead = -std::bit_cast<uintptr_t>(start) % page;
  const size_t pages = (self.nbytes() - lead) / page * page;
  if (madvise(start + lead, pages, MADV_DONTNEED) != 0) return on_one_device(op, stack);
  madvise(start + lead, pages, MADV_NOHUGEPAGE);  // One token would commit two megabytes.
  std::memset(start, 0, lead);
  std::memset(start + lead + pages, 0, self.nbytes() - lead - pages);
}

void record_stream(at::Tensor& /*self*/, at::Stream /*stream*/) {}

// Without it, torch takes the attention whose memory is quadratic.
int64_t choose_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                         const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                         std::optional<double> scale, bool shares_heads) {
  return at::native::_fused_sdp_choice_cpp(query, key, value, mask, dropout, is_causal, scale,
                                           shares_heads);
}

at::Tensor lend_to_host(const at::Tensor& tensor) {
  abandon_trace();
  return host_twin(tensor);
}

// Both take the first five fields of Tiles. An ND tensor has none.
void set_tiling(const at::Tensor& tensor, at::IntArrayRef fields) {
  TORCH_CHECK_NOT_IMPLEMENTED(!recording, "a cast to NZ in a graph is not implemented");
  abandon_trace();
  tile(tensor.storage(), {fields[0], fields[1], fields[2], fields[3], fields[4]});
}

// The plain bytes before the storage's first one follow those fields.
std::vector<int64_t> get_tiling(const at::Tensor& tensor) {
  const std::optional<Tiles> tiles = tiles_of(tensor.storage());
  if (!tiles) return {};
  const int64_t offset = static_cast<const char*>(tensor.storage().data()) - tiles->start;
  return {tiles->matrices,    tiles->rows,   tiles->row_bytes,
          tiles->strip_bytes, tiles->format, offset};
}

// Never destroyed, so that the kernels last as long as any tensor.
torch::Library& library(const char* space, c10::DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

void register_kernels(torch::Library& aten) {
  aten.impl("empty.memory_format", empty).impl("empty_strided", empty_strided);
  aten.impl("set_", set_empty).impl("native_dropout", dropout);
  aten.impl("record_stream", record_stream);
  aten.impl("copy_", torch::CppFunction::makeFromBoxedFunction<followed<transfer>>());
  aten.impl("zero_", torch::CppFunction::makeFromBoxedFunction<followed<zero>>());
  aten.impl("resize_", torch::CppFunction::makeFromBoxedFunction<resize>());
  register_chip_types(aten, library("aten", c10::DispatchKey::AutogradPrivateUse1));

  const std::set<std::string_view> descriptive = {
      "aten::_reshape_alias", "aten::as_strided", "aten::is_set_to",       "aten::set_",
      "aten::unfold",         "aten::view",       "aten::view_as_complex", "aten::view_as_real"};
  // These serve every device, but choose their method by it.
  const std::set<std::string_view> choosy = {"aten::_convolution", "aten::convolution",
                                             "aten::convolution_backward"};
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || name.getNamespace() != "aten" || op->hasKernelForDispatchKey(kKey)) continue;
    const bool is_choosy = choosy.count(name.name) != 0 && name.overload_name.empty();
    if (!op->hasKernelForDispatchKey(c10::DispatchKey::CPU) && !is_choosy) continue;
    aten.impl(c10::toString(name).c_str(),
              descriptive.count(name.name) != 0
                  ? torch::CppFunction::makeFromBoxedFunction<as_on_host>()
                  : torch::CppFunction::makeFromBoxedFunction<on_host_twins>());
  }
}

// For an operator whose Python function is at kFunctionKey.
void plan_calls(const std::string& space, const std::string& name, bool has_autograd) {
  using torch::CppFunction;
  library(space.c_str(), kKey).impl(name.c_str(), CppFunction::makeFromBoxedFunction<planned>());
  if (!has_autograd) return;
  library(space.c_str(), c10::DispatchKey::AutogradPrivateUse1)
      .impl(name.c_str(), CppFunction::makeFromBoxedFunction<planned_unless_watched>());
}

void start(int64_t capacity_function, int64_t check_function, int64_t revision) {
  get_check = std::bit_cast<decltype(get_check)>(check_function);
  settings_revision = std::bit_cast<decltype(settings_revision)>(revision);
  capacity_of_each = std::bit_cast<decltype(capacity_of_each)>(capacity_function);
  pthread_atfork(nullptr, nullptr, [] { is_in_bad_fork = has_been_used; });
  c10::SetAllocator(kNpu, allocator);
  c10::impl::DeviceGuardImplRegistrar(kNpu, new Guard);  // NOLINT(bugprone-unused-raii)
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose_attention);
  register_kernels(library("aten", kKey));
  constexpr auto kAutocast = c10::DispatchKey::AutocastPrivateUse1;
  register_autocast(library("aten", kAutocast), library("_", kAutocast));
  // Older torch has none, and then cannot reach the kernels that others register.
  constexpr auto kAutograd = c10::DispatchKey::AutogradPrivateUse1;
  if (!c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(kAutograd))
    library("_", kAutograd).fallback(torch::autograd::basicAutogradNotImplementedFallback());
}

int64_t raise_device_count(int64_t count) {
  TORCH_CHECK_VALUE(count <= kMostDevices, "the device count is ", count, "; it must be at most ",
                    kMostDevices);
  if (count > device_count) device_count = static_cast<int>(count);
  return device_count;
}

int64_t get_index() { return current_index; }

void set_index(int64_t device) { current_index = checked_index(device); }

std::vector<int64_t> statistics(int64_t device) {
  const auto [bytes, blocks] = Ledger::get().statistics(checked_index(device));
  return {bytes.current,  bytes.peak,  bytes.allocated,  bytes.freed,
          blocks.current, blocks.peak, blocks.allocated, blocks.freed};
}

std::vector<int64_t> memory_info(int64_t device) {
  return {free_bytes(checked_index(device)), capacity()};
}

void reset_statistics(int64_t device, bool peaks) {
  Ledger::get().reset(checked_index(device), peaks);
}

at::Generator generator_of(int64_t device) { return default_generator(checked_index(device)); }

void seed_all(int64_t seed) {
  for (at::Generator& each : default_generators()) each.set_current_seed(seed);
}

}  // namespace

TORCH_LIBRARY(foothill_device, ops) {
  ops.def("start", start).def("host_twin", lend_to_host);
  ops.def("raise_device_count", raise_device_count);
  ops.def("current_index", get_index).def("set_index", set_index);
  ops.def("generator_of", generator_of).def("seed_all", seed_all);
  ops.def("statistics", statistics).def("reset_statistics", reset_statistics);
  ops.def("memory_info", memory_info).def("device_work", device_work);
  ops.def("empty_cache", [] { allocator->emptyCache({}); });
  ops.def("set_tiling", set_tiling).def("get_tiling", get_tiling);
  ops.def("plan_calls", plan_calls).def("submit", submit_call).def("abandon_trace", abandon_trace);
  ops.def("require_ready", require_ready);
  ops.def("watch_type", watch_type).def("is_in_bad_fork", [] { return is_in_bad_fork; });
  register_graphs(ops);
}

}  // namespace foothill
