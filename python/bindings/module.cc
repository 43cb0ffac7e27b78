// foothill._core: the C API, with statuses as exceptions. Its types are in foothill/_core.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <bit>

#include "foothill/foothill.h"
#include "operators.h"
#include "replay.h"
#include "status.h"

namespace nb = nanobind;
using namespace binding;

namespace {

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Refusal& refusal) {
    const nb::object make = nb::module_::import_("foothill._error").attr("error_for");
    const auto message = nb::bytes(refusal.message.c_str()).attr("decode")("utf-8", "replace");
    const nb::object error = make(refusal.status, message);
    PyErr_SetObject(error.type().ptr(), error.ptr());
  }
}

template <typename T, aclnnStatus (*kGet)(T*)>
T get() {
  T value{};
  check(kGet(&value));
  return value;
}

template <typename T, aclnnStatus (*kSet)(T)>
void set(T value) {
  check(kSet(value));
}

template <aclnnStatus (*kSet)(const char*)>
void set_name(const std::optional<std::string>& name) {
  check(kSet(name ? name->c_str() : nullptr));
}

void add_settings(nb::module_& core) {
  core.def("get_isa", get<const char*, foothillGetIsa>);
  core.def("set_isa", set_name<foothillSetIsa>, nb::arg().none());
  core.def("get_soc", get<const char*, foothillGetSoc>);
  core.def("set_soc", set_name<foothillSetSoc>, nb::arg().none());
  core.def("exempt_thread", foothillExemptThread);
  core.def("get_num_threads", get<int, foothillGetNumThreads>);
  core.def("set_num_threads", set<int, foothillSetNumThreads>);
  core.def("get_check", get<bool, foothillGetCheck>);
  core.def("set_check", set<bool, foothillSetCheck>);
  core.def("get_log", get<bool, foothillGetLog>);
  core.def("set_log", set<bool, foothillSetLog>);
}

void add_device(nb::module_& core) {
  core.def("soc_name", aclrtGetSocName);
  core.def("describe_soc", [] {
    const char* family = nullptr;
    int version = 0;
    size_t bytes = 0;
    check(foothillDescribeSoc(&family, &version, &bytes));
    return nb::make_tuple(family, version, bytes);
  });
  core.def("memory_info", [] {
    size_t available = 0, total = 0;
    check(aclrtGetMemInfo(ACL_HBM_MEM, &available, &total));
    return nb::make_tuple(available, total);
  });
  core.def("capacity_function",
           [] { return std::bit_cast<uintptr_t>(&foothillGetDeviceCapacity); });
  core.def("check_function", [] { return std::bit_cast<uintptr_t>(&foothillGetCheck); });
  core.def("register_memory", [](uintptr_t address, size_t size) {
    check(foothillRegisterMemory(std::bit_cast<void*>(address), size));
  });
  core.def("unregister_memory", [](uintptr_t address) {
    check(foothillUnregisterMemory(std::bit_cast<void*>(address)));
  });
}

}  // namespace

NB_MODULE(_core, core) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature.
                          // Models often live until exit, and their replays with them.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  core.def("version", foothillGetVersion);
  core.def("run", [](std::string_view name, const nb::tuple& arguments) {
    const PlannedCall call = plan_call(name, arguments);
    const nb::gil_scoped_release unlocked;
    call.run(call.addresses.data());
  });
  core.def("validate",
           [](std::string_view name, const nb::tuple& arguments) { plan_call(name, arguments); });
  nb::class_<Replay>(core, "Replay")
      .def(nb::init<nb::list, uintptr_t, uintptr_t>())
      .def("run", &Replay::run, nb::call_guard<nb::gil_scoped_release>());
  core.def("new_runnable", new_runnable);
  core.def("tiled_storage", tiled_storage);
  add_settings(core);
  add_device(core);
}
