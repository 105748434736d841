// Replaces the header of Inductor's C++ wrapper, which requires Python's headers and takes longer to parse.
#include <array>
#include <torch/csrc/inductor/cpp_prefix.h>
#include <torch/csrc/inductor/aoti_runtime/scalar_to_tensor.h>
#include <torch/csrc/inductor/aoti_torch/c/shim_cpu.h>
#include <torch/csrc/inductor/cpp_wrapper/device_internal/cpu.h>

using namespace torch::aot_inductor;

namespace py {
struct gil_scoped_release_simple {};  // ctypes has already released the GIL
}

#define EXPORT_PROGRAM(name) \
  extern "C" int run_##name(AtenTensorHandle* inputs, AtenTensorHandle* outputs) { \
    try { name::inductor_entry_impl(inputs, outputs); } catch (...) { return 1; } \
    return 0; \
  }
