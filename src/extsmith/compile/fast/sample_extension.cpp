// What extensions commonly use. The inline functions that this reaches are compiled once, for all of them.
#include <torch/extension.h>

namespace {

struct Function : torch::autograd::Function<Function> {
  static torch::Tensor forward(torch::autograd::AutogradContext* context, torch::Tensor x) {
    context->save_for_backward({x});
    context->saved_data["scale"] = 1.0;
    return x;
  }
  static torch::autograd::tensor_list backward(torch::autograd::AutogradContext* context,
                                               torch::autograd::tensor_list gradients) {
    return {context->get_saved_variables()[0] * context->saved_data["scale"].toDouble()};
  }
};

struct State : torch::CustomClassHolder {
  int64_t value = 0;
  int64_t get() { return value; }
};

std::vector<torch::Tensor> common(torch::Tensor x, c10::optional<torch::Tensor> other, std::string name) {
  using namespace torch::indexing;
  torch::NoGradGuard no_gradients;
  TORCH_WARN(name, x.sizes(), x.device(), x.dtype());
  AT_DISPATCH_ALL_TYPES_AND(at::kHalf, x.scalar_type(), "common", [&] { x.accessor<scalar_t, 1>()[0] = x.item<scalar_t>(); });
  return {torch::empty_like(x), torch::zeros({1}, x.options()), torch::ones_like(x), torch::tensor({1, 2}),
          torch::from_blob(x.data_ptr(), {1}), x.index({Slice(), None}).to(torch::kFloat).contiguous(),
          Function::apply(x)};
}

[[maybe_unused]] void bind(pybind11::module_& module, torch::Library& library) {
  module.def("common", torch::wrap_pybind_function(common), "text", pybind11::arg("x"), pybind11::arg("other"),
             pybind11::arg("name") = "");
  module.def_submodule("inner").doc() = pybind11::str("{}").format(pybind11::dict(), pybind11::list());
  pybind11::class_<State>(module, "State").def(pybind11::init<>()).def_readwrite("value", &State::value);
  pybind11::enum_<at::QScheme>(module, "Scheme").value("one", at::kPerTensorAffine).export_values();
  pybind11::gil_scoped_release released;
  library.def("common", &common).impl("common", torch::dispatch(c10::kCPU, &common));
  library.class_<State>("State").def(torch::init<>()).def("get", &State::get);
}

}  // namespace

PYBIND11_MODULE(sample, module) {}
