#include <hip/hip_runtime_api.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <regex>
#include <sstream>
#include <utility>
#include <vector>

#include "fault.h"

extern "C" size_t ZSTD_decompress(void*, size_t, const void*, size_t);

namespace {

using Words = std::vector<std::string>;
struct Wrapper { int magic, version; const char* bundle; };
struct Kernel { std::string name; const char* bundle; };

int current = 0;
hipError_t last_error = hipSuccess;
dim3 pending_grid, pending_block;

std::map<const void*, Kernel>& kernels() {
  static std::map<const void*, Kernel> registered;
  return registered;
}

Words split(const char* text, char separator) {
  Words words;
  std::istringstream stream(text ? text : "");
  for (std::string word; std::getline(stream, word, separator);) words.push_back(word);
  return words;
}

Words gpus() {
  Words found = split(getenv("STAND_IN_GPUS"), ',');
  for (const char* variable : {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}) {
    const Words numbers = split(getenv(variable), ',');
    if (numbers.empty()) continue;
    const Words all = std::exchange(found, {});
    for (const std::string& number : numbers) {
      if (std::stoul(number) >= all.size()) break;
      found.push_back(all[std::stoul(number)]);
    }
    break;
  }
  if (const Words v = split(getenv("HSA_OVERRIDE_GFX_VERSION"), '.'); v.size() == 3) {
    std::ostringstream name;
    name << "gfx" << v[0] << std::hex << std::stoi(v[1]) << std::stoi(v[2]);
    std::fill(found.begin(), found.end(), name.str());
  }
  return found;
}

int wavefront(int gpu) { return gpus().at(gpu).rfind("gfx9", 0) == 0 ? 64 : 32; }

bool fits(const std::string& code, int gpu) {
  const Words own = split(gpus().at(gpu).c_str(), ':'), asked = split(code.c_str(), ':');
  const bool generic = asked[0] == "gfx11-generic" && std::regex_match(own[0], std::regex("gfx11[05]."));
  return (asked[0] == own[0] || generic) && std::all_of(asked.begin() + 1, asked.end(), [&](auto& f) {
    return std::count(own.begin(), own.end(), f);
  });
}

template <class T>
T number(const char* at) {
  T value;
  memcpy(&value, at, sizeof value);
  return value;
}

// The code object for a GPU; empty if there is none.
std::string choose(const char* image, int gpu) {
  if (memcmp(image, "CCOB", 4) == 0) {  // With zstd. Version 2 has sizes of 32 bits.
    const size_t width = image[4] == 2 ? 4 : 8, header = 16 + 2 * width;
    std::string plain(number<uint32_t>(image + 8 + width), 0);
    ZSTD_decompress(plain.data(), plain.size(), image + header, number<uint32_t>(image + 8) - header);
    return choose(plain.data(), gpu);
  }
  if (memcmp(image, "\177ELF", 4) == 0) {
    const std::string code(image, number<uint64_t>(image + 40));
    std::smatch id;
    const std::string note = code.substr(code.find("amdhsa--"), 64);
    return std::regex_search(note, id, std::regex("gfx[-+:a-z0-9]+")) && fits(id[0], gpu) ? code : "";
  }
  const char* entry = image + 32;
  for (auto count = number<uint64_t>(image + 24); count; --count) {
    const std::string id(entry + 24, number<uint64_t>(entry + 16));
    if (const auto at = id.find("gfx"); at != id.npos && fits(id.substr(at), gpu)) {
      return {image + number<uint64_t>(entry), number<uint64_t>(entry + 8)};
    }
    entry += 24 + id.size();
  }
  return "";
}

// HIP loads a bundle for each visible GPU in turn, and stops at the first that has no code in it.
bool is_cut_off(const char* image) {
  for (int gpu = 0; gpu < current; ++gpu) {
    if (choose(image, gpu).empty()) return true;
  }
  return false;
}

template <class T>
T argument(void** arguments, int index) { return *static_cast<T*>(arguments[index]); }

void emulate(const std::string& name, int threads, int block, void** arguments) {
  if (name.find("saxpy_kernel") != name.npos) {
    float* const y = argument<float*>(arguments, 2);
    const size_t count = std::min<size_t>(threads, argument<size_t>(arguments, 3));
    for (size_t i = 0; i < count; ++i) y[i] += argument<float>(arguments, 0) * argument<float*>(arguments, 1)[i];
    y[count - 1] += fault_at("saxpy", current) == "wrong";
    return;
  }
  int* const values = argument<int*>(arguments, 0);
  if (name.find("reverse_kernel") != name.npos && fault_at("reverse", current) != "wrong") {
    for (int i = 0; i < threads; i += block) std::reverse(values + i, values + i + block);
  } else if (name.find("wavefront_sum_kernel") != name.npos) {
    const int width = wavefront(current) / (fault_at("wavefront", current) == "wrong" ? 2 : 1);
    for (int* at = values; at < values + threads; at += width) {
      std::fill(at, at + width, std::accumulate(at, at + width, 0));
    }
  } else if (name.find("cuda_questions_kernel") != name.npos) {
    int* at = values;
#define ANSWER(question, checksum) *at++ = checksum;
#include "../../csrc/probe/src/cuda_answers.inc"
    values[2] += fault_at("cuda", current) == "wrong";
  }
}

}  // namespace

extern "C" {

void** __hipRegisterFatBinary(Wrapper* wrapper) { return reinterpret_cast<void**>(wrapper); }
void __hipUnregisterFatBinary(void**) {}
void __hipRegisterVar(...) {}
void __hipRegisterFunction(Wrapper* wrapper, const void* handle, const char* name, ...) {
  kernels()[handle] = {name, wrapper->bundle};
}

hipError_t __hipPushCallConfiguration(dim3 grid, dim3 block, size_t, hipStream_t) {
  pending_grid = grid, pending_block = block;
  return hipSuccess;
}

hipError_t __hipPopCallConfiguration(dim3* grid, dim3* block, size_t* bytes, hipStream_t* stream) {
  *grid = pending_grid, *block = pending_block, *bytes = 0, *stream = nullptr;
  return hipSuccess;
}

hipError_t hipLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments, size_t, hipStream_t) {
  const Kernel& kernel = kernels().at(handle);
  if (is_cut_off(kernel.bundle)) return last_error = hipErrorInvalidImage;
  if (choose(kernel.bundle, current).empty()) return last_error = hipErrorNoBinaryForGpu;
  emulate(kernel.name, grid.x * block.x, block.x, arguments);
  return hipSuccess;
}

hipError_t hipGetDeviceCount(int* count) {
  fault_at("count", 0);
  return (*count = gpus().size()) ? hipSuccess : hipErrorNoDevice;
}

hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_t* properties, int gpu) {
  *properties = {};
  strcpy(properties->name, "Stand-in gfx000");
  strcpy(properties->gcnArchName, gpus().at(gpu).c_str());
  properties->warpSize = wavefront(gpu);
  properties->multiProcessorCount = 104;
  properties->pciBusID = 0xc1 + in_the_machine(gpu);
  properties->totalGlobalMem = size_t{64} << 30;
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  const std::string fault = fault_at("load", current), code = choose(static_cast<const char*>(image), current);
  if (is_cut_off(static_cast<const char*>(image))) return hipErrorInvalidImage;
  if (fault == "full") return hipErrorOutOfMemory;
  if (fault == "refuse" || code.empty()) return hipErrorNoBinaryForGpu;
  *module = reinterpret_cast<hipModule_t>(new std::string(code));
  return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t*, hipModule_t module, const char* name) {
  const auto& code = *reinterpret_cast<std::string*>(module);
  const bool found = code.find('\0' + (name + std::string(".kd")) + '\0') != code.npos;
  return found && fault_at("lookup", current).empty() ? hipSuccess : hipErrorNotFound;
}

hipError_t hipModuleUnload(hipModule_t module) {
  delete reinterpret_cast<std::string*>(module);
  return hipSuccess;
}

const char* hipGetErrorString(hipError_t error) {
  switch (error) {
    case hipErrorNoDevice: return "no ROCm-capable device is detected";
    case hipErrorNoBinaryForGpu: return "no kernel image is available for execution on the device";
    case hipErrorInvalidImage: return "device kernel image is invalid";
    case hipErrorNotFound: return "named symbol not found";
    case hipErrorOutOfMemory: return "out of memory";
    default: return "unknown error";
  }
}

hipError_t hipRuntimeGetVersion(int* version) {
  *version = getenv("STAND_IN_HIP") ? atoi(getenv("STAND_IN_HIP")) : HIP_VERSION;
  return hipSuccess;
}

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
hipError_t hipSetDevice(int gpu) { return current = gpu, hipSuccess; }
hipError_t hipMalloc(void** memory, size_t size) { return *memory = malloc(size), hipSuccess; }
hipError_t hipFree(void* memory) { return free(memory), hipSuccess; }
hipError_t hipMemcpy(void* to, const void* from, size_t size, hipMemcpyKind) {
  return memcpy(to, from, size), hipSuccess;
}

}  // extern "C"
