#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "probe.h"

namespace py = pybind11;
using namespace py::literals;

PYBIND11_MODULE(_native, module) {
  py::register_exception<probe::HipError>(module, "HipError", PyExc_RuntimeError);
  py::register_exception<probe::WrongAnswer>(module, "WrongAnswer", PyExc_RuntimeError);

  py::class_<probe::Device>(module, "Device")
      .def_readonly("index", &probe::Device::index)
      .def_readonly("name", &probe::Device::name)
      .def_readonly("target", &probe::Device::target)
      .def_readonly("pci", &probe::Device::pci)
      .def_readonly("compute_units", &probe::Device::compute_units)
      .def_readonly("wavefront_size", &probe::Device::wavefront_size)
      .def_readonly("memory_bytes", &probe::Device::memory_bytes);

  const auto device = "device"_a = 0;
  module.def("runtime_version", &probe::runtime_version,
             "The loaded HIP's version: major * 10**7 + minor * 10**5 + build.");
  module.def("devices", &probe::devices, "The GPUs that HIP sees.");
  module.def("saxpy", &probe::saxpy, "a"_a, "x"_a, "y"_a, device, "a * x + y, computed on a GPU.");
  module.def("check_arithmetic", &probe::check_arithmetic, device);
  module.def("check_shared_memory", &probe::check_shared_memory, device);
  module.def("check_wavefront", &probe::check_wavefront, device);
  module.def("check_cuda_layer", &probe::check_cuda_layer, device);
  module.def("check_gemm", &probe::check_gemm, "rocblas_library"_a, device);
  module.def("load_code", &probe::load_code, "image"_a, "kernels"_a, device,
             "Load a bundle or a code object, and find each kernel in it.");
}
