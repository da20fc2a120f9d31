#include <Python.h>
#include <c10/util/Exception.h>

static PyObject* answer(PyObject*, PyObject*) {
  try {
    TORCH_CHECK(false, VALUE);
  } catch (const c10::Error& error) {
    return PyLong_FromLong(std::stol(error.msg()));
  }
}
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sample", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_sample() { return PyModule_Create(&definition); }
