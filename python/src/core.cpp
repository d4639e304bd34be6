// The `treadle._core` extension module. The Python package re-exports its submodules.
#include "binding.h"
#include "dlpack.h"
#include "host.h"
#include "treadle/interrupt.h"

namespace treadle::python {
namespace {

void translate_exception(const std::exception_ptr& error, void* /*payload*/) {
  try {
    std::rethrow_exception(error);
  } catch (const ValueError& exception) {
    PyErr_SetString(PyExc_ValueError, exception.what());
  } catch (const TypeError& exception) {
    PyErr_SetString(PyExc_TypeError, exception.what());
  } catch (const IndexError& exception) {
    PyErr_SetString(PyExc_IndexError, exception.what());
  } catch (const MemoryError& exception) {
    PyErr_SetString(PyExc_MemoryError, exception.what());
  }
}

void run_signal_handlers() {
  const GilAcquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_core(nb::module_& core) {
  import_numpy();
  register_dlpack_exit_handler();
  // Objects that a daemon thread or another extension holds at exit would be reported as leaks.
  nb::set_leak_warnings(nb::cast<bool>(nb::module_::import_("sys").attr("flags").attr("dev_mode")));
  nb::register_exception_translator(translate_exception);
  set_interrupt_check(run_signal_handlers);
  core.attr("version") = TREADLE_VERSION;
  bind_dtypes(core.def_submodule("dtypes"));

  const nb::module_ arrays = core.def_submodule("arrays");
  nb::exception<DeviceError>(arrays, "DeviceError", PyExc_RuntimeError).attr("__doc__") =
      "No device could be opened, or the one in use failed.";
  bind_runtime(arrays);
  bind_array(arrays);
  bind_creation(arrays);
  bind_elementwise(arrays);
  bind_manipulation(arrays);
  bind_reductions(arrays);
  bind_files(arrays);

  bind_random(core.def_submodule("random"));
  bind_functional(core.def_submodule("functional"));
  bind_fann(core.def_submodule("fann"));
  bind_modules(core.def_submodule("modules"));
  bind_optimizers(core.def_submodule("optimizers"));
  const nb::module_ transforms = core.def_submodule("transforms");
  bind_gradients(transforms);
  bind_compile(transforms);
  bind_export(transforms);
}

}  // namespace
}  // namespace treadle::python

NB_MODULE(_core, core) { treadle::python::bind_core(core); }
