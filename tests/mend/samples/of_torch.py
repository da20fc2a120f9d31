"""Samples that need no GPU. `x` is the doubles 0 to 3, in C++ and in Python."""

from .sample import ATEN, Case, Raises, Sample

_SEED = "at::manual_seed(0); "
_FACTORIES = {
    "zeros": "{2}",
    "ones": "{2, 1}",
    "rand": "{2}",
    "randn": "{2}",
    "randperm": "5",
    "arange": "1, 4",
    "eye": "2",
    "linspace": "0, 1, 3",
}
_COMPARISONS = {
    "EQ": "2, 2",
    "NE": "1, 2",
    "LE": "2, 2",
    "LT": "1, 2",
    "GE": "2, 2",
    "GT": "2, 1",
    "NOTNULL": "&x",
}
_ELEMENTS = {"Float": 2.5, "Double": 2.5, "Long": 2, "Int": 2, "Byte": 2}
_M = "x.narrow(0, 1, 2).diag()"  # the same in both languages
_LINEAR = {
    **{f"{name}({_M})": f"{name}({_M})" for name in ("cholesky", "det", "inv", "matrix_exp")},
    f'eigvalsh({_M}, "L")': f"eigvalsh({_M})",
    f"matrix_power({_M}, 3)": f"matrix_power({_M}, 3)",
    f"solve({_M}, x.view({{2, 2}}), true)": f"solve({_M}, x.view(2, 2))",
    **{f"{name}(x, 1, {{}}, false, {{}})": f"{name}(x, 1)" for name in ("norm", "vector_norm")},
}
_FACTORS = [
    (0, f'eigh({_M}, "L")', f"eigh({_M})"),
    (1, f'qr({_M}, "reduced")', f"qr({_M})"),
    (1, f"svd({_M}, true, {{}})", f"svd({_M})"),
]


def _made(name, arguments, dtype="double"):
    return f"torch.{name}({arguments.replace('{', '[').replace('}', ']')}, dtype=torch.{dtype})"


def _dispatch(macro, *arguments, before=""):
    return f"{before}int n = 0; {macro}({', '.join(arguments)}, [&] {{ n = sizeof(scalar_t); }}); n"


def _own_dispatch(name, opening, first=""):
    cases = (f"AT_PRIVATE_CASE_TYPE({first}at::k{t.title()}, {t}, __VA_ARGS__)" for t in ("float", "double"))
    return f"#define {name}(TYPE, ...) [&] {{ {opening} {{ {' '.join(cases)} default: break; }} }}()"


REMOVED = [
    Case('AT_CHECK(1 > 2, "got ", 7); 0.0', Raises("got 7")),
    Case('AT_CHECK(2 > 1, "never"); 1', 1),
    Case("AT_ASSERT(2 > 1) int n = 3; n", 3),
    Case(
        "BOTH(x) int n = 3; n",
        Raises("x is not odd"),
        '#define ODD(t) AT_ASSERTM(t.numel() % 2, #t " is not odd")\n#define BOTH(t) AT_ASSERT(t.defined()); ODD(t)',
    ),
    Case('AT_INDEX_ERROR("index ", 9); 0.0', Raises("index 9")),
    Case(
        'Heard heard; c10::WarningUtils::WarningHandlerGuard guard(&heard); AT_WARN("mind ", 3); heard.text.c_str()',
        "'mind 3'",
        "struct Heard : c10::WarningHandler { std::string text; "
        "void process(const c10::Warning& warning) override { text = warning.msg(); } };",
    ),
    *(Case(f"{d}CHECK_{name}({given}); 1", 1) for name, given in _COMPARISONS.items() for d in ("", "D")),
    Case(_dispatch("AT_DISPATCH_FLOATING_TYPES", "x.type()", '"f"'), 8),
    Case(_dispatch("AT_DISPATCH_ALL_TYPES_AND_HALF", "x.to(at::kHalf).type()", '"f"'), 2),
    Case(
        _dispatch("AT_DISPATCH_ALL_TYPES_AND", "at::kHalf, kind", '"f"', before="auto& kind = x.type(); "), 8
    ),
    Case(_dispatch("AT_DISPATCH_ALL_TYPES", "x.type().toScalarType(at::kShort)", '"f"'), 2),
    Case(
        _dispatch("FOR_FLOATS", "x.type()"),
        8,
        '#define FOR_FLOATS(TYPE, ...) AT_DISPATCH_FLOATING_TYPES(TYPE, "f", __VA_ARGS__)',
    ),
    Case(
        _dispatch("FOR_TENSOR", "x"),
        8,
        '#define FOR_TENSOR(T, ...) AT_DISPATCH_FLOATING_TYPES((T).type(), "f", __VA_ARGS__)',
    ),
    Case(_dispatch("AT_DISPATCH_ALL_TYPES", "TYPE_OF(x)", '"f"'), 8, "#define TYPE_OF(t) ((t).type())"),
    Case(
        _dispatch("OWN", "x.type()"),
        8,
        _own_dispatch("OWN", "const at::Type& the_type = TYPE; switch (the_type.scalarType())"),
    ),
    Case(_dispatch("NAMED", "at::kFloat"), 4, _own_dispatch("NAMED", "switch (TYPE)", '"f", ')),
    *(Case(f"auto y = (x + 0.5).to(at::k{t}); y.to{t}Data()[2]", v) for t, v in _ELEMENTS.items()),
    *(Case(f"(x + 0.5)[2].toC{t}()", v) for t, v in _ELEMENTS.items()),
    *(Case(f"{_SEED}at::{f}(x.type(), {given})", _made(f, given)) for f, given in _FACTORIES.items()),
    *(Case(f"{_SEED}x.type().{f}({given})", _made(f, given)) for f, given in _FACTORIES.items()),
    Case("at::full(x.type(), {2}, 3)", _made("full", "{2}, 3")),
    Case("at::empty(at::CPU(at::kLong), {3}).fill_(1)", _made("ones", "3", "long")),
    Case("at::ones(x.type().toScalarType(at::kInt), {2})", _made("ones", "2", "int")),
    Case("x.type().zeros_like(x)", "x * 0"),
    Case("x.type().ones_like(x)", "x * 0 + 1"),
    Case("x.type().zeros_like(x.view({2, 2}).t()).is_contiguous()", 1),
    Case("x.view({2, 2}).t().toType(at::CPU(at::kInt)).is_contiguous()", 1),
    Case("x.type().tensor()", "x[:0]"),
    Case("x.select(0, 0).type().tensor({x.type().zeros({2}).size(0)}).fill_(7)", _made("full", "{2}, 7")),
    Case("x.type().toBackend(at::kCPU).tensor({2, 3}).fill_(1)", _made("ones", "2, 3")),
    Case("x.type().cpu().toScalarType(at::kByte).tensor({2, 3}, {1, 2}).stride(1)", 2),
    Case("x.type().toBackend(x.type().backend()).ones({1})", _made("ones", "1")),
    Case("const at::Type& kind = x.type(); kind.ones({2})", _made("ones", "2")),
    Case("auto& kind = at::CPU(at::kInt); at::ones(kind, {2})", _made("ones", "2", "int")),
    Case("x.type().scalarTensor(2)", "x[2]"),
    Case("float raw[] = {4, 5}; at::CPU(at::kFloat).tensorFromBlob(raw, {2})", "torch.tensor([4.0, 5])"),
    Case("x.type().tensorFromBlob(x.data_ptr(), {2}, {2})", "x[::2]"),
    Case("x.type().elementSizeInBytes()", 8),
    Case("x.to(at::kInt).toType(x.type())", "x"),
    Case("x.toType(at::CPU(at::kInt))", "x.int()"),
    *(
        Case(f"using namespace at; x.type().toBackend({scope}k{device}).is_cuda()", device == "CUDA")
        for scope in ("at::", "torch::", "")
        for device in ("CPU", "CUDA")
    ),
    Case("at::Tensor y = x * 2; at::Scalar(y[3]).toDouble() + at::Scalar(y.sum()).toInt()", 18),
    Case("at::ones({1}, at::TensorOptions(x))", "x[1:2]"),
    Case("at::DeviceGuard guard(x); guard.current_device().is_cpu()", 1),
    Case(
        "width(x.type())", 8, "static int width(const at::Type& kind) { return kind.elementSizeInBytes(); }"
    ),
    *(Case(f"torch::linalg::{call}", f"torch.linalg.{value}") for call, value in _LINEAR.items()),
    *(
        Case(f"std::get<{n}>(torch::linalg::{call})", f"torch.linalg.{value}[{n}]")
        for n, call, value in _FACTORS
    ),
    Case("torch::autograd::as_variable_ref(x).sum()", "x.sum()"),
    Case("c10::variant<int, double> either = 2.5; c10::get<double>(either)", 2.5),
    Case(
        "c10::visit([](auto n) { return n * 2.0; }, Either(3))",
        6,
        "using Either = std::variant<int, double>;",
    ),
    Case("Either either = 3; *c10::get_if<int>(&either)", 3),
    Case("c10::holds_alternative<double>(Either(3))", 0),
    Case("std::variant<c10::monostate, int>().index()", 0),
    Case("*std::optional<int>(c10::in_place, 4)", 4),
    Case("*std::optional<int>(c10::in_place_t(), 5)", 5),
    Case("*c10::guts::make_unique<int>(6)", 6),
    Case("*torch::make_unique<int>(7)", 7),
    Case("c10::guts::to_string(12).c_str()", "'12'"),
    Case("c10::guts::array<int, 2> pair = {1, 2}; pair[1]", 2),
    Case("sizeof(c10::guts::enable_if_t<true, short>)", 2),
    Case("sizeof(c10::guts::decay_t<char[3]>)", 8),
    Case("std::is_reference<c10::guts::remove_reference_t<int&>>::value", 0),
    Case("c10::guts::conjunction<std::true_type, std::false_type>::value", 0),
    Case("c10::guts::disjunction<std::true_type, std::false_type>::value", 1),
    Case("c10::guts::negation<std::false_type>::value", 1),
    Case("std::is_void<c10::guts::void_t<int>>::value", 1),
    Case("int n = 1; switch (n) { case 1: ++n; C10_FALLTHROUGH; default: ++n; }; n", 3),
    Case("exported()", 4, "CAFFE2_API int exported() { return 4; }"),
    Case("at::CPUGenerator generator(5); generator.current_seed()", 5, "#include <ATen/CPUGenerator.h>"),
    Case('THError("%d of %s", 3, "x"); 0.0', Raises("3 of x"), "#include <TH/TH.h>"),
    Case('THArgCheck(false, 2, "size %d", 5); 0.0', Raises("invalid argument 2: size 5")),
    Case("THAssert(1 > 2); 0.0", Raises("1 > 2")),
    Case('THAssertMsg(1 > 2, "not %d", 1); 0.0', Raises("not 1")),
    Case("TH_INDEX_BASE + 1", 1),
    Case("THMin(2, 3) * 10 + THMax(2, 3)", 23),
    Case("int* n = (int*)THAlloc(8); n[1] = 5; int kept = n[1]; THFree(n); kept", 5),
    Case("THCCeilDiv(7, 2)", 4),
    Case("THCRoundUp(7, 3)", 9),
    Case("THCNumerics<int64_t>::pow(3, 39) % 1000", 3**39 % 1000),
    Case("std::signbit(THCNumerics<double>::abs(-0.0))", 0),
    *(
        Case(
            f"{t} a[] = {{1, 2, 3, 4, 5, 6}}, b[] = {{1, 0, 2}}, c[] = {{10, 20, 0}}; "
            f"TH{t.title()}Blas_{call}; at::from_blob(c, {{3}}, at::k{t.title()})",
            f"torch.tensor({value}).{t}()",
        )
        for t in ("float", "double")
        for call, value in [
            ("gemm('t', 'n', 2, 1, 3, 1, a, 3, b, 3, 1, c, 2)", [17, 36, 0]),
            ("gemv('t', 2, 3, 2, a, 2, b, 2, 0, c, 1)", [10, 22, 34]),
        ]
    ),
]

_CALLED = (
    'auto call = c10::Dispatcher::singleton().findSchemaOrThrow("old::{}", ""); '
    "call.typed<int64_t(int64_t)>().call(4)"
)
HEADERS = [
    *(
        Case(code, value, f"#include <{header}>")
        for header, code, value in [
            ("ATen/Half.h", "float(c10::Half(1.5f))", 1.5),
            ("ATen/cuda/CUDAHalf.cuh", "sizeof(c10::Half)", 2),
            ("ATen/core/Error.h", 'TORCH_CHECK(false, "no"); 0.0', Raises("no")),
            ("ATen/optional.h", "*c10::optional<int>(3)", 3),
            ("ATen/core/ArrayRef.h", "int n[] = {1, 2}; c10::ArrayRef<int>(n).back()", 2),
            ("c10/util/variant.h", "std::variant<int, char>('a').index()", 1),
            ("c10/util/in_place.h", "*std::optional<int>(std::in_place, 4)", 4),
            ("ATen/Type.h", "at::ones({3}).numel()", 3),
            (
                "ATen/CheckGenerator.h",
                "at::check_size_nonnegative(c10::IntArrayRef{-1}); 0.0",
                Raises("negative"),
            ),
            ("torch/tensor.h", "torch::ones({2}).numel()", 2),
            ("torch/csrc/jit/ir.h", "torch::jit::Graph().inputs().size()", 0),
            ("torch/csrc/jit/operator.h", "torch::jit::getAllOperatorsFor(c10::aten::relu).empty()", 0),
            ("torch/csrc/jit/script/module.h", 'torch::jit::Module("m").get_methods().size()', 0),
            ("torch/op.h", "torch::jit::Stack(2).size()", 2),
            (
                "torch/csrc/jit/pybind_utils.h",
                "torch::jit::toIValue(py::int_(3), c10::IntType::get()).toInt()",
                3,
            ),
            ("c10d/Types.hpp", "int(c10d::ReduceOp::SUM)", 0),
        ]
    ),
    Case(
        _CALLED.format("twice"),
        8,
        "static int64_t twice(int64_t n) { return 2 * n; }\n"
        'static auto first = torch::jit::RegisterOperators("old::twice", &twice);',
    ),
    Case(
        _CALLED.format("again"),
        8,
        'static auto second = torch::jit::RegisterOperators().op("old::again", &twice);',
    ),
]

DEPRECATED = [
    Case("x.data<double>()[1]", 1),
    Case("(&x)->data<double>()[2]", 2),
    Case("x.template data<double>()[3]", 3),
    Case("(&x)->template data<double>()[1]", 1),
    Case("at::IntList sizes = x.sizes(); sizes[0]", 4),
    Case("*at::optional<int>(3)", 3),
    Case("std::optional<int>(c10::nullopt).has_value()", 0),
    Case("std::is_same<c10::nullopt_t, std::nullopt_t>::value", 1),
    Case("*c10::make_optional(5)", 5),
    Case("x.is_variable()", 1),
]

NOT_YET_REMOVED = [
    Case("AT_ASSERT(1 > 2); 0.0", Raises("1 > 2")),
    Case('AT_ASSERTM(1 > 2, "got ", 7); 0.0', Raises("got 7")),
    Case('AT_ERROR("got ", 8); 0.0', Raises("got 8")),
    Case(
        "c10::isIntegralType(c10::kBool) + 2 * c10::isIntegralType(c10::kInt)",
        2,
        "#include <c10/core/ScalarType.h>",
    ),
    Case('c10::string_view("abc").size()', 3),
    Case("*std::optional<int>(3)", 3, "#include <c10/util/Optional.h>"),
    Case("std::array<int, 2>().size()", 2, "#include <c10/util/Array.h>"),
]

STANDARD = [
    Case("uint32_t(7)", 7),
    Case("std::numeric_limits<unsigned char>::max()", 255),
    Case("std::exchange(counter, 1)", 2, "static int counter = 2;"),
    Case('std::atoi("12")', 12),
    Case('char text[4]; std::snprintf(text, 4, "%d", 12)', 2),
    Case("std::difftime(5, 2)", 3),
    Case("int n[] = {1, 3, 3}; std::count(n, n + 3, 3)", 2),
    Case("std::array<int, 2>().size()", 2),
    Case("std::atomic<int> n(1); ++n", 2),
    Case("std::to_string(12).size()", 2),
    Case('throw std::runtime_error("no"); 0.0', Raises("no")),
    Case("std::error_code().value()", 0),
    Case("auto* ends = &std::endl<char, std::char_traits<char>>; ends != nullptr", 1),
    Case("std::istream_iterator<int>() == std::istream_iterator<int>()", 1),
    Case("std::function<int(int)>([](int n) { return n + 1; })(1)", 2),
    Case("*std::make_shared<int>(4)", 4),
    Case("std::thread().joinable()", 0),
]

_STRICT = ("-Werror=deprecated-declarations", "-DC10_NODEPRECATED")
SAMPLES = [
    Sample("calls", "old.cpp", f"{ATEN}#include <torch/types.h>\n#include <variant>", REMOVED),
    Sample("headers", "old.cpp", "", HEADERS),
    Sample("deprecated", "old.cpp", ATEN, DEPRECATED, _STRICT),
    Sample(
        "not-yet-removed",
        "old.cpp",
        "#include <c10/util/Exception.h>\n#include <c10/util/string_view.h>",
        NOT_YET_REMOVED,
        not_yet_removed=True,
    ),
    Sample("standard", "old.cpp", "", STANDARD),
]
