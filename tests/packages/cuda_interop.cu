// A CUDA program that shares memory with Treadle. nvcc 13 supports C++20 at most.
#include <treadle/cuda.h>

namespace tr = treadle;

__global__ void copy_values(const float* input, float* output) {
  output[threadIdx.x] = input[threadIdx.x];
}

tr::Array copy_array(const tr::Array& x, float* output, cudaStream_t cuda_stream) {
  const auto stream = reinterpret_cast<tr::CudaStream>(cuda_stream);
  const tr::CudaView input = tr::lend(x, stream);
  copy_values<<<1, x.size(), 0, cuda_stream>>>(static_cast<const float*>(input.data), output);
  return tr::borrow({.data = output, .type = tr::HostType::of<float>(), .shape = x.shape()}, stream);
}
