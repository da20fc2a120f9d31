// An extension as they were written for torch 0.4 to 1.4. Each marked line fails on a current torch.
#include <Python.h>
#include <ATen/ATen.h>
#include <torch/csrc/autograd/variable.h>

#include "old_headers.h"

#define FOR_FLOATS(TYPE, ...) AT_DISPATCH_FLOATING_TYPES(TYPE, "wrapped", __VA_ARGS__)

double largest_byte();
static PyObject* table;

static void put(const char* name, at::Tensor values) {
  values = values.to(at::kDouble).flatten();
  PyObject* list = PyList_New(values.numel());
  for (int64_t i = 0; i < values.numel(); ++i) PyList_SET_ITEM(list, i, PyFloat_FromDouble(values.data<double>()[i]));
  PyDict_SetItemString(table, name, list);
}

static void put(const char* name, double value) { put(name, at::full({1}, value, at::kDouble)); }

template <typename Action> static void put_error(const char* name, Action action) {
  try {
    action();
  } catch (const c10::Error& error) {
    PyDict_SetItemString(table, name, PyUnicode_FromString(error.msg().c_str()));
  }
}

static void checks() {
  put_error("check", [] { AT_CHECK(1 > 2, "got ", 7); });  // breaks
  put_error("index", [] { AT_INDEX_ERROR("index ", 9); });  // breaks
  put_error("th error", [] { THError("%d of %s", 3, "x"); });  // breaks
  put_error("th argument", [] { THArgCheck(false, 2, "size %d", 5); });  // breaks
  put_error("passing", [] { THAssert(true); });  // breaks
  if (false) AT_WARN("never");  // breaks
  CHECK_EQ(1 + 1, 2);  // breaks
}

static void dispatch(at::Tensor x) {
  double size = 0;
  AT_DISPATCH_FLOATING_TYPES(x.type(), "direct", [&] { size += sizeof(scalar_t); });  // breaks
  FOR_FLOATS(x.type(), [&] { size += 10 * sizeof(scalar_t); });  // breaks
  auto& kind = x.to(at::kDouble).type();
  AT_DISPATCH_ALL_TYPES_AND(at::kHalf, kind, "held", [&] { size += 100 * sizeof(scalar_t); });  // breaks
  AT_DISPATCH_ALL_TYPES_AND_HALF(x.to(at::kHalf).type(), "half", [&] { size += 1000 * sizeof(scalar_t); });  // breaks
  put("dispatch", size);
}

static void factories(at::Tensor x) {
  float raw[] = {4, 5};
  put("type first", at::full(x.type(), {2}, 3));  // breaks
  put("backend first", at::ones(at::CPU(at::kLong), {3}));  // breaks
  put("of a type", x.select(0, 0).type().ones({x.type().zeros({2}).size(0)}));  // breaks
  put("of a backend", at::CPU(at::kFloat).arange(3));  // breaks
  put("blob", at::CPU(at::kFloat).tensorFromBlob(raw, {2}));  // breaks
  put("empty", x.type().tensor({2, 3}).numel());  // breaks
  put("item", x.sum().toCFloat());  // breaks
  put("variable", torch::autograd::as_variable_ref(x).sum());  // breaks
  const at::Type& wide = x.to(at::kDouble).type();  // breaks
  put("other type", at::ones(x.type().toScalarType(wide.scalarType()), {1}).element_size());  // breaks
  x.toType(x.type());  // breaks
}

static void library_types() {
  c10::variant<int, double> either = 2.5;  // breaks
  put("variant", c10::get<double>(either));  // breaks
  put("unique", *c10::guts::make_unique<int>(6));  // breaks
  c10::optional<at::IntList> absent = c10::nullopt;
  put("optional", absent.has_value());
}

static void blas() {
  float a[] = {1, 2, 3, 4, 5, 6}, b[] = {1, 0, 2}, c[] = {10, 20}, y[] = {0, 0, 0};
  THFloatBlas_gemm('t', 'n', 2, 1, 3, 1.0f, a, 3, b, 3, 1.0f, c, 2);  // breaks
  THFloatBlas_gemv('t', 2, 3, 2.0f, a, 2, b, 2, 0.0f, y, 1);  // breaks
  put("gemm", at::from_blob(c, {2}));
  put("gemv", at::from_blob(y, {3}));
  put("ceil", THCCeilDiv(7, 2));  // breaks
}

static PyObject* results(PyObject*, PyObject*) {
  table = PyDict_New();
  at::Tensor x = at::arange(4, at::kFloat);
  checks();
  dispatch(x);
  factories(x);
  library_types();
  blas();
  put("limits", largest_byte());
  return table;
}

static PyMethodDef methods[] = {{"results", results, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
