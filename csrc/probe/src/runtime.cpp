#include <cstdio>

#include "device.h"

namespace probe {

int runtime_version() {
  int version = 0;
  check(hipRuntimeGetVersion(&version), "hipRuntimeGetVersion");
  return version;
}

std::vector<Device> devices() {
  int count = 0;
  const hipError_t status = hipGetDeviceCount(&count);
  if (status == hipErrorNoDevice) {
    return {};
  }
  check(status, "hipGetDeviceCount");
  std::vector<Device> found;
  for (int index = 0; index < count; ++index) {
    hipDeviceProp_t p;
    check(hipGetDeviceProperties(&p, index), "hipGetDeviceProperties");
    char pci[32];
    std::snprintf(pci, sizeof pci, "%04x:%02x:%02x", p.pciDomainID, p.pciBusID, p.pciDeviceID);
    found.push_back(
        {index, p.name, p.gcnArchName, pci, p.multiProcessorCount, p.warpSize, p.totalGlobalMem});
  }
  return found;
}

void load_code(std::string_view image, const std::vector<std::string>& kernels, int device) {
  check(hipSetDevice(device), "hipSetDevice");
  hipModule_t module = nullptr;
  check(hipModuleLoadData(&module, image.data()), "the runtime failed to load the code");
  const auto unload = [](hipModule_t loaded) { static_cast<void>(hipModuleUnload(loaded)); };
  const std::unique_ptr<std::remove_pointer_t<hipModule_t>, decltype(unload)> owned(module, unload);
  for (const std::string& kernel : kernels) {
    hipFunction_t function = nullptr;
    check(hipModuleGetFunction(&function, module, kernel.c_str()), "the kernel " + kernel);
  }
}

}  // namespace probe
