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


LANE = "struct Lane { int id; __device__ Lane() : id(threadIdx.x) {} __device__ operator int() { return id; } };\n"


def kernel(body, before="", threads="256", host=""):
    return (
        f"{HELPERS}{before}template <typename T> __global__ void k(T* p, int n) {{\n"
        f"  int tid = threadIdx.x; T v = p[tid];\n  {body}\n}}\n"
        f"void run(int size) {{ {host} k<float><<<dim3(4, 2), {threads}>>>(0, 1); }}\n"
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
        kernel(f"if (threadIdx.y == 0 && p != nullptr) {S}", threads="dim3(32, 8)"),
        kernel(f"const int m = min(n, 4) * 2; int a = 1, b = m; a += b; if (a < (int)gridDim.x) {S}"),
        kernel(
            f"for (int i = 0; i < WIDE; ++i) {{ p[i] = n; __syncthreads(); {S} }}",
            "constexpr int WIDE = 4;\n",
        ),
        kernel("v = sum<8>(v);", SUM.replace(", int n", "").replace("__dev", "template <int n> __dev")),
        kernel(S, threads="dim3(16, 16)"),
        kernel(S, threads="4 * FULL"),
        kernel(S, threads="threads", host="int threads = 128, blocks = (size + threads - 1) / threads;"),
        kernel(S, "const int ROWS = 8;\n", threads="threads, 0", host="const dim3 threads(FULL, ROWS);"),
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
        kernel(f"if (tid < 32) {S}", threads="dim3(16, 16)"),
        kernel(f"if (threadIdx.y) {S}", threads="dim3(16, 16)"),
        kernel("v = tid ? __shfl(v, 0) : 0;"),
        kernel("bool b = tid && __any(v);"),
        kernel(f"auto f = [&] {{ {S} }}; if (tid) f();"),
        kernel("v = sum(v, 16); if (tid < n) v = sum(v, 16);", SUM),
        kernel("v = sum(v, tid);", SUM),
        kernel("", SUM),
        kernel("if (tid) v = DOWN(v);", "#define DOWN(x) __shfl_down(x, 1)\n"),
        kernel(S, threads="48"),
        kernel(S, threads="size"),
        kernel(S, threads="min(size, 256)"),
        kernel(S, threads="threads", host="dim3 threads(48);"),
        kernel(S, threads="threads", host="dim3 threads(64); threads.x = size;"),
        kernel(S, threads="threads", host="int threads = 64; if (size) threads = 40;"),
        kernel(S, threads="threads", host="int threads = 64; choose(threads);"),
        kernel(S, threads="threads", host="int threads = 64; std::cin >> threads;"),
        kernel(S, "const int threads = 64;\n", threads="threads", host="dim3 blocks(1), threads(size);"),
        kernel(S, "const int size = 64;\n", threads="size"),
        kernel(S, host="cudaLaunchKernel((void*)k<float>, 1, size, 0);"),
        kernel(f"Lane lane; if (lane.id < 5) {S}", LANE),
        kernel(f"{{ Lane a, n; if (n < 5) {S} }}", LANE),
        kernel(f"Lane WIDE; if (WIDE < 5) {S}", f"{LANE}const int WIDE = 4;\n"),
        kernel(f"Range r; r.init(tid); if (r.low < 5) {S}"),
        kernel(f"auto [a, b, c] = threadIdx; if (a < 5) {S}"),
        kernel(f"{{ auto [n, b, c] = threadIdx; if (n < 5) {S} }}"),
        kernel(f"if (from_a_header < 5) {S}"),
        kernel(f"if (counter) {S}", "__device__ int counter = 0;\n"),
        kernel(f"__shared__ int m; if (m) {S}"),
        kernel(f"if (*p) {S}"),
        kernel(f"if ((int)*p) {S}"),
        kernel(f"if (FIRST(p)) {S}", "#define FIRST(a) (*(a))\n"),
        kernel(f"int a = 0, b = 0; (tid ? a : b) = 1; if (a) {S}"),
        kernel(f"int a = 0, b = 0; int& r = n ? a : b; r = tid; if (b) {S}"),
        kernel(f"int a = 0, b = 0; a = b = tid; if (b) {S}"),
        kernel(f"int m = 0; Holder h{{m}}; h.set(tid); if (m) {S}"),
        kernel(f"int m = 0; Holder h = m; h.set(tid); if (m) {S}"),
        kernel(f"int m = 0; auto f = [&] {{ m = tid; }}; f(); if (m) {S}"),
        kernel(f"int m = 0; tid && ++m; if (m) {S}"),
        kernel(f"int m = 0; BUMP; if (m) {S}", "#define BUMP m += tid\n"),
        kernel(f"float t = threadIdx.x; if (t / 32) {S}"),
        kernel(f"if (tid / HALVES) {S}", "#define HALVES 16 + 16\n"),
        kernel(f"\n#ifdef A\nint m = tid;\n#else\nint m = 0;\n#endif\nif (m) {S}"),
        kernel(f"RETURN_IF_OUTSIDE(tid, n); {S}"),
        kernel(f"CHECKED(tid); {S}", "#define CHECKED(i) RETURN_IF_OUTSIDE(i, 5)\n"),
        kernel("v = IF_INSIDE(tid, __shfl(v, 0));"),
        kernel(f"BEGIN v = 0; {S} END;", "#define BEGIN if (tid) {\n#define END }\n"),
        kernel(f"leave(); {S}", '__device__ void leave() { if (threadIdx.x) asm("exit;"); }\n'),
        kernel("v = sum(v);", SUM.replace("int n", "int n = threadIdx.x")),
    ],
)
def test_reported(mend, source):
    mending = mend({"a.cu": source})

    assert not mending.files and [each.code for each in mending.remaining] == ["cuda-too-new"]


def test_a_launch_in_another_file_counts(mend):
    other = "template <typename T> __global__ void k(T*, int);\nvoid more() { k<float><<<1, 48>>>(0, 1); }"

    assert not mend({"a.cu": kernel(S), "b.cu": other}).files


def test_nothing_is_said_where_the_old_form_is_not_compiled_or_still_exists(mend):
    guarded = kernel(f"if (tid) {{\n#if CUDART_VERSION < 9000\n{S}\n#endif\n}}")

    for mending in (mend({"a.cu": guarded}), mend({"a.cu": kernel(S)}, cuda=(11, 8), archs=(610,))):
        assert not mending.files and not mending.remaining
