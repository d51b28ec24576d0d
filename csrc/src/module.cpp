#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "probe.h"

namespace py = pybind11;
using namespace py::literals;

PYBIND11_MODULE(_native, module) {
  py::register_exception<probe::HipError>(module, "HipError", PyExc_RuntimeError);

  py::class_<probe::Device>(module, "Device")
      .def_readonly("index", &probe::Device::index)
      .def_readonly("name", &probe::Device::name)
      .def_readonly("target", &probe::Device::target)
      .def_readonly("wavefront_size", &probe::Device::wavefront_size)
      .def_readonly("memory_bytes", &probe::Device::memory_bytes);

  module.def("runtime_version", &probe::runtime_version,
             "The loaded HIP's version: major * 10**7 + minor * 10**5 + build.");
  module.def("devices", &probe::devices, "The GPUs that HIP sees.");
  module.def("saxpy", &probe::saxpy, "a"_a, "x"_a, "y"_a, "device"_a = 0,
             "a * x + y, computed on a GPU.");
}
