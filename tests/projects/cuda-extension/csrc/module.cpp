#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "my_extension", nullptr, -1};
PyMODINIT_FUNC PyInit_my_extension() { return PyModule_Create(&definition); }
