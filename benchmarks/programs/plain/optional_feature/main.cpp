namespace at {
[[gnu::weak]] Tensor fused_shift(const Tensor& x);  // no torch has it
}

torch::Tensor shift(torch::Tensor x) { return at::fused_shift ? at::fused_shift(x) : x + 1; }
