#include <ATen/cuda/CUDAContext.h>  // brings in cuBLAS's and cuSPARSE's headers, as in most extensions

__global__ void twice_kernel(float* values) { values[threadIdx.x] *= 2; }

void twice_on_gpu(float* values, int count) {
  twice_kernel<<<1, count, 0, at::cuda::getCurrentCUDAStream()>>>(values);
  AT_CUDA_CHECK(cudaGetLastError());
}
