const char* plain() { return __FILE__; }
