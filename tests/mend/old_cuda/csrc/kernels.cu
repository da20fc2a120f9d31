// Kernels as they were written for CUDA 8 to 10. Each marked line fails with CUDA 13.
#include <cub/block/block_reduce.cuh>
#include <thrust/execution_policy.h>
#include <thrust/functional.h>
#ifndef WITHOUT_OLD_HEADERS
#include <cub/iterator/counting_input_iterator.cuh>
#include <cub/iterator/transform_input_iterator.cuh>
#endif

#define THREADS 64

#if __CUDA_ARCH__ < 600
__device__ double atomicAdd(double* address, double value) {  // breaks
  auto bits = reinterpret_cast<unsigned long long*>(address);
  unsigned long long seen = *bits, expected;
  do {
    expected = seen;
    seen = atomicCAS(bits, expected, __double_as_longlong(value + __longlong_as_double(expected)));
  } while (seen != expected);
  return __longlong_as_double(seen);
}
#endif

struct Square : thrust::unary_function<int, int> {  // breaks
  __host__ __device__ int operator()(int value) const { return value * value; }
};

template <typename T> __device__ T warp_sum(T value) {
  for (int offset = warpSize / 2; offset > 0; offset /= 2) value += __shfl_down(value, offset);  // breaks
  return value;
}

__global__ void with_shuffles(const float* values, double* out) {
  __shared__ float sums[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float sum = warp_sum(values[threadIdx.x]);
  if (lane == 0) sums[warp] = sum;
  __syncthreads();
  if (warp == 0) {
    sum = warp_sum(lane < THREADS / 32 ? sums[lane] : 0.0f);
    if (lane == 0) out[0] = sum;
  }
  unsigned odd = __ballot(lane % 2);  // breaks
  float neighbour = __shfl_xor(values[threadIdx.x], 1);  // breaks
  if (threadIdx.x == 0) out[1] = odd, out[2] = neighbour;
  atomicAdd(out + 3, 0.5);
}

__global__ void with_cub(const float* values, double* out) {
  using Reduce = cub::BlockReduce<float, THREADS>;
  __shared__ Reduce::TempStorage storage;
  const float mine = values[threadIdx.x];
  float most = Reduce(storage).Reduce(mine, cub::Max());  // breaks
  cub::CTA_SYNC();  // breaks
  float least = Reduce(storage).Reduce(mine, cub::Min{});  // breaks
  __syncthreads();
  float sum = Reduce(storage).Reduce(mine, cub::Sum());  // breaks
  if (threadIdx.x == 37) out[7] = cub::LaneId();  // breaks
  if (threadIdx.x) return;
  out[4] = most, out[5] = least, out[6] = sum;
  cub::CountingInputIterator<int> numbers(3);  // breaks
  cub::TransformInputIterator<int, Square, decltype(numbers)> squares(numbers, Square());  // breaks
  out[8] = squares[2];
  out[9] = CUB_MAX(2, CUB_QUOTIENT_CEILING(7, 2));  // breaks
  out[10] = sizeof(cub::If<false, char, double>::Type);  // breaks
  out[11] = thrust::identity<int>()(2.75);  // breaks
  out[12] = cub::Equality()(1, 1) + cub::DivideAndRoundUp(9, 2);  // breaks
}

void run_kernels(const float* values, double* out, cudaStream_t stream) {
  with_shuffles<<<1, THREADS, 0, stream>>>(values, out);
  with_cub<<<1, THREADS, 0, stream>>>(values, out);
  cudaThreadSynchronize();  // breaks
  double ones = thrust::count(thrust::device, values, values + THREADS, 1.0f);  // breaks
  cudaMemcpy(out + 13, &ones, sizeof ones, cudaMemcpyHostToDevice);
}
