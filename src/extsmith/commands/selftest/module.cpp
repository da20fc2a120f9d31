#include <torch/extension.h>

void twice_on_gpu(float* values, int count);

torch::Tensor twice(const torch::Tensor& input) {
#ifdef WITH_KERNEL
  if (input.is_cuda()) {
    auto output = input.clone();
    twice_on_gpu(output.data_ptr<float>(), output.numel());
    return output;
  }
#endif
  return input * 2;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("twice", &twice); }
