"""A full mask is given only where every lane provably arrives."""

import pytest

HELPERS = """
#define FULL 32
#define EACH(i, n) for (int i = threadIdx.x; i < (n); i += blockDim.x)
#define LEAVE_IF(c) if (c) return
#define LANE (threadIdx.x % 32)
__device__ void set(int& n) { n = threadIdx.x; }
"""
SUM = "__device__ float sum(float v, int n) { for (int o = n; o > 0; o /= 2) v += __shfl_down(v, o); return v; }\n"
S = "v = __shfl(v, 0);"


def kernel(body, before="", threads="256"):
    return (
        f"{HELPERS}{before}template <typename T> __global__ void k(T* p, int n) {{\n"
        f"  int tid = threadIdx.x; T v = p[tid];\n  {body}\n}}\n"
        f"void run() {{ k<float><<<dim3(4, 2), {threads}>>>(0, 1); }}\n"
    )


@pytest.mark.parametrize(
    "source",
    [
        kernel(S),
        kernel(f"if (n > 4 && blockIdx.x < n) {{ {S} }}"),
        kernel(f"if (blockIdx.x >= n) return; {S}"),
        kernel(f"if (tid < n) v = 0; else v = 1; {S} if (tid) return;"),
        kernel(
            f"for (int i = tid; i < n; i += blockDim.x) v += p[i]; for (int i = FULL / 2; i; i >>= 1) {S}"
        ),
        kernel(f"EACH(i, n) {{ if (p[i]) break; }} {S}"),
        kernel(f"int o = 16; while (o > 0) {{ {S} o /= 2; }}"),
        kernel(f"if (tid < 32) {{ {S} }}"),
        kernel(f"int warp = tid >> 5; if (warp == 0) {S}"),
        kernel("v = sum(v, 16);", SUM),
        kernel("v = DOWN(v);", "#define DOWN(x) __shfl_down(x, 1)\n"),
    ],
)
def test_provable(mend, source):
    mending = mend({"a.cu": source})

    assert b"_sync(0xffffffffu, " in mending.files["a.cu"] and not mending.remaining


@pytest.mark.parametrize(
    "source",
    [
        kernel(f"if (tid < n) {{ {S} }}"),
        kernel(f"if (tid < 16) {S}"),
        kernel(f"if (tid < n) v = 0; else {S}"),
        kernel(f"if (tid >= n) return; {S}"),
        kernel(f"LEAVE_IF(tid >= n); {S}"),
        kernel(f"if (v > 0) {S}"),
        kernel(f"if (LANE < 4) {S}"),
        kernel(f"int i = blockIdx.x * blockDim.x + tid, j = i; if (j < n) {S}"),
        kernel(f"for (int i = tid; i < n; i += 32) {S}"),
        kernel(f"for (int i = 0; i < n; ++i) {{ {S} if (p[i + tid]) break; }}"),
        kernel(f"for (int i = 0; i < n; ++i) {{ if (tid == i) continue; {S} }}"),
        kernel(f"for (int i = 0; i < n; ++i) {{ {S} if (tid == i) return; }}"),
        kernel(f"for (int i = 0; i < n; ++i) {{ {S} if (tid) i++; }}"),
        kernel(f"do {{ {S} }} while (v > 0);"),
        kernel(f"EACH(i, n) {{ {S} }}"),
        kernel(f"int m = 0; if (tid) m = 1; if (m) {S}"),
        kernel(f"int m(tid); if (m) {S}"),
        kernel(f"int m = 0; set(m); if (m) {S}"),
        kernel(f"int m = 0; int* q = &m; *q = tid; if (m) {S}"),
        kernel(f"int m = 0; int& r = m; r = tid; if (m) {S}"),
        kernel(f'int m; asm("mov.u32 %0, %%laneid;" : "=r"(m)); if (m) {S}'),
        kernel(f"if (atomicAdd(p, 1)) {S}"),
        kernel(f"if (tid) goto end; {S} end: ;"),
        kernel(f"switch (tid) {{ case 0: {S} }}"),
        kernel(f"tid *= 2; if (tid < 32) {S}"),
        kernel(f"v += threadIdx.y; if (tid < 32) {S}"),
        kernel("v = tid ? __shfl(v, 0) : 0;"),
        kernel("bool b = tid && __any(v);"),
        kernel(f"auto f = [&] {{ {S} }}; if (tid) f();"),
        kernel("v = sum(v, 16); if (tid < n) v = sum(v, 16);", SUM),
        kernel("v = sum(v, tid);", SUM),
        kernel("", SUM),
        kernel("if (tid) v = DOWN(v);", "#define DOWN(x) __shfl_down(x, 1)\n"),
        kernel(S, threads="48"),
    ],
)
def test_reported(mend, source):
    mending = mend({"a.cu": source})

    assert not mending.files and [each.code for each in mending.remaining] == ["cuda-too-new"]


def test_nothing_is_said_where_the_old_form_is_not_compiled_or_still_exists(mend):
    guarded = kernel(f"if (tid) {{\n#if CUDART_VERSION < 9000\n{S}\n#endif\n}}")

    for mending in (mend({"a.cu": guarded}), mend({"a.cu": kernel(S)}, cuda=(11, 8), archs=(610,))):
        assert not mending.files and not mending.remaining
