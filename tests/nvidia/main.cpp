#include <iostream>

#include "probe.h"

int main(int, char** arguments) try {
  const probe::Device gpu = probe::devices().at(0);
  probe::check_arithmetic(0);
  probe::check_shared_memory(0);
  probe::check_wavefront(0);
  probe::check_gemm(arguments[1], 0);
  std::cout << "all four answers are right on " << gpu.name << ", wavefront " << gpu.wavefront_size << "\n";
} catch (const probe::WrongAnswer& error) {
  std::cout << error.what() << "\n";
  return 3;
}
