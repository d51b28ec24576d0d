#pragma once

#include <signal.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>

// The number that a visible GPU has among all of the machine's.
inline int in_the_machine(int gpu) {
  std::istringstream visible(getenv("HIP_VISIBLE_DEVICES") ? getenv("HIP_VISIBLE_DEVICES") : "");
  std::string number;
  for (int index = 0; index <= gpu; ++index) std::getline(visible, number, ',');
  return number.empty() ? gpu : std::stoi(number);
}

// Crashes or hangs if STAND_IN_FAULT says so. Else returns the fault that is to happen here, if any.
inline std::string fault_at(const std::string& place, int gpu) {
  const std::string asked = getenv("STAND_IN_FAULT") ? getenv("STAND_IN_FAULT") : "";
  const std::string what = asked.substr(0, asked.find(':')), here = what + ":" + place;
  if (asked != here && asked != here + ":" + std::to_string(in_the_machine(gpu))) return "";
  if (what == "crash") {
    fputs("Memory access fault by GPU node-1\n", stderr);
    raise(SIGSEGV);
  }
  while (what == "hang") pause();
  return what;
}
