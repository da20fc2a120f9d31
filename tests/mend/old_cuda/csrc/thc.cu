// The THC layer as extensions used it. Each marked line fails on a current torch.
#include <ATen/ATen.h>
#include <THC/THCAtomics.cuh>
#include <thrust/execution_policy.h>
#include <thrust/sort.h>
#ifndef WITHOUT_OLD_HEADERS
#include <THC/THC.h>
#include <THC/THCNumerics.cuh>
#include <THC/THCThrustAllocator.cuh>
#endif

static inline __device__ void atomicAdd(int64_t* address, int64_t value) {  // breaks
  atomicAdd(reinterpret_cast<unsigned long long*>(address), static_cast<unsigned long long>(value));
}

template <typename T> __global__ void count_positive(const T* values, int size, int64_t* count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size && THCNumerics<T>::gt(values[i], ScalarConvert<int, T>::to(0))) atomicAdd(count, int64_t(1));  // breaks
}

// a is m by k and b is k by n, so that BLAS sees their transposes.
std::vector<at::Tensor> thc_results(at::Tensor a, at::Tensor b) {
  THCState* state = at::globalContext().lazyInitCUDA();  // breaks
  cudaStream_t stream = at::globalContext().getCurrentCUDAStream();  // breaks
  const int m = a.size(0), k = a.size(1), n = b.size(1), size = a.numel();
  float *pa = a.data<float>(), *pb = b.data<float>();

  auto count = at::zeros({1}, a.options().dtype(at::kLong));
  count_positive<<<THCCeilDiv(size, 8), 8, 0, stream>>>(pa, size, count.data<int64_t>());  // breaks

  auto product = at::empty({m, n}, a.options()), gram = at::empty({m, m}, a.options());
  THCudaBlas_Sgemm(state, 'n', 'n', n, m, k, 1, pb, n, pa, k, 0, product.data<float>(), n);  // breaks
  THCudaBlas_Sgemm(state, 't', 'n', m, m, k, 2, pa, k, pa, k, 0, gram.data<float>(), m);

  auto row = at::empty({n}, a.options()), outer = at::zeros({m, k}, a.options()), strided = at::empty({m, n}, a.options());
  THCudaBlas_Sgemv(state, 'n', n, k, 1, pb, n, pa, 1, 0, row.data<float>(), 1);  // breaks
  THCudaBlas_Sger(state, k, m, 1, pa, 1, pa, k, outer.data<float>(), k);  // breaks
  // One row of a at a time, with leading dimensions that only THC accepted.
  THCudaBlas_SgemmStridedBatched(state, 'n', 'n', n, 1, k, 1, pb, n, 0, pa, 1, k, 0, strided.data<float>(), 1, n, m);  // breaks
  auto dot = at::full({1}, THCudaBlas_Sdot(state, size, pa, 1, pa, 1), a.options());  // breaks

  auto batched = at::empty({m, n}, a.options());
  float* pointers[] = {pb, pa, batched.data<float>()};
  auto table = static_cast<float**>(THCudaMalloc(state, sizeof pointers));  // breaks
  cudaMemcpy(table, pointers, sizeof pointers, cudaMemcpyHostToDevice);
  auto inputs = const_cast<const float**>(table);
  THCudaBlas_SgemmBatched(state, 'n', 'n', n, m, k, 1, inputs, n, inputs + 1, k, 0, table + 2, n, 1);  // breaks
  THCudaFree(state, table);  // breaks

  auto sorted = a.flatten().clone();
  THCThrustAllocator allocator(state);  // breaks
  thrust::sort(thrust::cuda::par(allocator).on(stream), sorted.data<float>(), sorted.data<float>() + size);
  return {count, product, gram, row, outer, strided, dot, batched, sorted};
}
