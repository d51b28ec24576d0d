extern "C" void launch(float* x) { *x *= 2; }
