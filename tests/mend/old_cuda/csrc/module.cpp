#include <torch/extension.h>
#ifndef WITHOUT_OLD_HEADERS
#include <THC/THC.h>
#include <ATen/cuda/CUDAGuard.h>
#endif

extern THCState* state;  // breaks

std::vector<at::Tensor> thc_results(at::Tensor a, at::Tensor b);
void run_kernels(const float* values, double* out, cudaStream_t stream);

at::Tensor kernel_results(at::Tensor values) {
  at::cuda::CUDAGuard guard(values.device());
  auto out = at::zeros({16}, values.options().dtype(at::kDouble));
  run_kernels(values.data<float>(), out.data<double>(), THCState_getCurrentStream(state));  // breaks
  THCudaCheck(cudaGetLastError());  // breaks
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("thc_results", thc_results);
  m.def("kernel_results", kernel_results);
  m.def("fail", [] { THCudaCheck(cudaErrorInvalidValue); });  // breaks
}
