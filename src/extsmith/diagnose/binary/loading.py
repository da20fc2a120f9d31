"""Turns the dynamic loader's errors into causes."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence

from extsmith.binary.build_info import TORCH_CPP_SYMBOL, TORCH_LIBRARY
from extsmith.binary.demangle import string_abi
from extsmith.binary.facts import DRIVER_LIBRARIES, Binary, MissingLibrary, MissingSymbol, MissingVersion
from extsmith.diagnose.binary.advice import BinaryFixes, short_list
from extsmith.diagnose.symbols import read_symbol
from extsmith.knowledge import versions
from extsmith.knowledge.libraries import belongs, library_named
from extsmith.model.cause import Cause, Evidence, Fix
from extsmith.model.version import dotted, find_version

_MAX_SHOWN = 4
_MAX_SYMBOL_LENGTH = 200
_FOR_THIS_TORCH = "build it for this torch"
# By the kind of undefined symbol, in the order of reporting: the cause's code and summary.
_SYMBOL_CAUSES = {
    "python": ("python-version-unsupported", "it is built for another Python: this one has no {symbols}"),
    "cuda": ("torch-abi-mismatch", "it is built for another CUDA: the runtime here has no {symbols}"),
    "driver": ("driver-too-old", "NVIDIA's driver has no {symbols}"),
    "runtime": ("runtime-library-too-old", "the {library} here has no {symbols}"),
    "standard": ("runtime-library-too-old", "the C or C++ library here has no {symbols}"),
    "unlinked": ("source-error", "it uses {symbols} from {library}, and is not linked with that"),
    "other": ("source-error", "nothing defines {symbols}: its build left out a source file or a library"),
}


def _stem(file: str) -> str:
    return re.sub(r"^lib|([-.][0-9a-f]{8})?\.so[.\d]*$", "", file.rpartition("/")[2]).lower()


def library_kind(file: str) -> str:
    if TORCH_LIBRARY.fullmatch(file):
        return "torch-gpu" if re.search("_(cuda|hip|xpu|gpu)", file) else "torch"
    if file in DRIVER_LIBRARIES:
        return "driver"
    kinds = (kind for kind in ("cuda", "rocm", "python") if belongs(_stem(file), f"{kind}-library"))
    return next(kinds, "other")


def _by_kind(items: Sequence[MissingLibrary]) -> dict[str, list[MissingLibrary]]:
    groups: dict[str, list[MissingLibrary]] = {}
    for item in dict.fromkeys(items):
        groups.setdefault(library_kind(item.name), []).append(item)
    return groups


def _library_path_fix(missing: Sequence[MissingLibrary]) -> tuple[Fix, ...]:
    if not all(library.elsewhere for library in missing):
        return ()
    folders = ":".join(
        dict.fromkeys(str(library.elsewhere.parent) for library in missing if library.elsewhere)
    )
    command = f"export LD_LIBRARY_PATH={shlex.quote(folders)}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
    return (Fix("add the folder of this machine's copy to the loader's search path", (command,)),)


def _install_fixes(advice: BinaryFixes, missing: Sequence[MissingLibrary]) -> tuple[Fix, ...]:
    known = [row for library in missing if (row := library_named(_stem(library.name)))]
    apt, conda = (
        list(dict.fromkeys(filter(None, (getattr(row, key) for row in known)))) for key in ("apt", "conda")
    )
    absent = advice.inspected.absent_requirements
    fixes = [Fix("it may come with a dependency", (advice.pip("install", *absent),))] if absent else []
    fixes += (
        [Fix("install it from the system's packages", (f"sudo apt install {' '.join(apt)}",))] if apt else []
    )
    fixes += [Fix("without root", (f"conda install -c conda-forge {' '.join(conda)}",))] if conda else []
    return (*fixes, advice.rebuild("build it against the libraries that are here"))


def missing_libraries(advice: BinaryFixes, missing: Sequence[MissingLibrary]) -> Iterator[Cause]:
    torch, groups = advice.machine.torch, _by_kind(missing)
    rebuild = (advice.rebuild(_FOR_THIS_TORCH), *advice.matching_torch())

    def cause(code: str, summary: str, group: Sequence[MissingLibrary], fixes: tuple[Fix, ...]) -> Cause:
        evidence = (Evidence(f"{item.needed_by} needs {item.name}") for item in group[:_MAX_SHOWN])
        return Cause(code, summary, evidence=tuple(evidence), fixes=fixes)

    torch_libraries = [*groups.pop("torch-gpu", ()), *groups.pop("torch", ())]
    if torch_libraries and not torch:
        fixes = advice.matching_torch() or (Fix("install torch", (advice.pip("install", "torch"),)),)
        yield cause(
            "shared-library-not-found", "it needs torch, and this Python has none", torch_libraries, fixes
        )
        groups.pop("cuda", None)
    elif torch_libraries and torch:
        vendors = {"_cuda": "CUDA", "_hip": "ROCm", "_xpu": "XPU"}
        vendor = next((name for suffix, name in vendors.items() if suffix in torch_libraries[0].name), None)
        if vendor and vendor.lower() != torch.variant:
            has = "a CPU build" if torch.variant == "cpu" else f"built for {str(torch.variant).upper()}"
            other = Fix(f"install a {vendor} build of torch, as pytorch.org's selector gives it")
            summary = f"it is built for {vendor}, and {torch} is {has.replace('ROCM', 'ROCm')}"
            group = [*torch_libraries, *groups.pop(vendor.lower(), ())]
            yield cause("torch-without-gpu-support", summary, group, (rebuild[0], *(rebuild[1:] or [other])))
        else:
            names = short_list(library.name for library in torch_libraries)
            summary = f"it is built for another torch: {torch} has no {names}"
            yield cause("torch-abi-mismatch", summary, torch_libraries, rebuild)
    for kind, group in groups.items():
        names = short_list(item.name for item in group)
        summary = f"{names} cannot be found"
        fixes = (*_library_path_fix(group), *_install_fixes(advice, group))
        if kind == "driver":
            summary = f"it needs {names}, which comes with NVIDIA's driver, and none is here"
            docker = ("docker run --gpus all IMAGE",)
            fixes = (Fix("run it where there is a GPU. In a container, pass the GPU in", docker),)
        elif kind in ("cuda", "rocm") and torch:
            own = f"ROCm {dotted(torch.rocm[:2])}" if torch.rocm else "no GPU runtime"
            own = f"CUDA {dotted(torch.cuda)}" if torch.cuda else own
            summary = f"it needs {names}, and {torch} comes with {own}"
            fixes = (*rebuild, *_library_path_fix(group))
        yield cause("shared-library-not-found", summary, group, fixes)


def _newer_copy_fix(missing: MissingVersion) -> Fix:
    if missing.elsewhere:
        return Fix("load a newer copy", (f"export LD_PRELOAD={shlex.quote(str(missing.elsewhere))}",))
    name = missing.library.name
    install = f"conda install -c conda-forge {re.split(r'[._]', name)[0].replace('+', 'x')}"
    return Fix("load a newer copy", (install, f'export LD_PRELOAD="$CONDA_PREFIX/lib/{name}"'))


def old_libraries(advice: BinaryFixes, lacking: Sequence[MissingVersion]) -> Iterator[Cause]:
    for path in dict.fromkeys(version.library for version in lacking):
        group = [version for version in dict.fromkeys(lacking) if version.library == path]
        group.sort(
            key=lambda item: (item.name.startswith("GLIBC"), find_version(item.name) or ()), reverse=True
        )
        first, needed = group[0], find_version(group[0].name) or ()
        summary = f"it needs {first.name}"
        fixes = [advice.rebuild("build it here, for the libraries that this Python loads")]
        if first.name.startswith("GLIBCXX"):
            gcc = versions.first_gcc_with_glibcxx(needed)
            summary += f" (gcc {gcc})" if gcc else ""
        if path.name.startswith(("libstdc++", "libgcc_s", "libgomp")):  # unlike glibc, these can be swapped
            fixes.append(_newer_copy_fix(first))
        summary += f", and the {path.name} that is loaded " + (
            f"supports up to {first.newest}" if first.newest else "lacks it"
        )
        evidence = [
            *(f"{item.needed_by} needs {item.name}" for item in group[:_MAX_SHOWN]),
            f"loaded here: {path}",
        ]
        yield Cause(
            "runtime-library-too-old", summary, evidence=tuple(map(Evidence, evidence)), fixes=tuple(fixes)
        )


def readable(symbol: MissingSymbol) -> str:
    return read_symbol(symbol.name).readable if symbol.name.startswith("_Z") else symbol.name


def _symbol_kind(symbol: MissingSymbol) -> str:
    name, library = symbol.name, symbol.expected_in or ""
    if symbol.unlinked:
        return "unlinked"
    if TORCH_CPP_SYMBOL.match(name) or re.match(r"(aoti_)?torch_|_ZN8pybind11|TH[A-Z_]", name):
        return "torch"
    if re.match("_?Py[A-Z_]", name):
        return "python"
    if library.startswith("libcudart") or belongs(name, "cuda-runtime-symbol"):
        return "cuda"
    if belongs(name, "driver-symbol"):
        return "driver"
    is_standard = re.match(r"_Z(T[ISVT])?N?K?(S[tsaiod]|9__gnu_cxx|10__cxxabi)", name) or belongs(
        name, "std-symbol"
    )
    return "runtime" if library else "standard" if is_standard else "other"


def _torch_symbols_cause(advice: BinaryFixes, group: list[MissingSymbol]) -> tuple[str, str]:
    torch, built_for = advice.machine.torch, advice.inspected.built_for
    if not torch:
        return "shared-library-not-found", "it needs torch, and this Python has none"
    lacks = f"{torch} lacks {len(group)} symbol{'s' * (len(group) > 1)} that it needs"
    if torch.variant == "cpu" and all(re.search("4cuda|3hip|_cuda_", item.name) for item in group):
        return "torch-without-gpu-support", f"it is built for a GPU, and the CPU build {lacks}"
    abi = string_abi(item.name for item in group)
    other_abi = None not in (abi, torch.cxx11_abi) and abi != torch.cxx11_abi
    other_release = (
        built_for.torch and torch.version and built_for.torch != torch.version[: len(built_for.torch)]
    )
    built = [f"torch {dotted(built_for.torch)}"] if built_for.torch and other_release else []
    built += [f"torch{advice.inspected.torch_pin}"] if not built_for.torch and advice.matching_torch() else []
    built += [f"the other C++ ABI (_GLIBCXX_USE_CXX11_ABI={int(bool(abi))})"] if other_abi else []
    return "torch-abi-mismatch", f"it is built for {' and '.join(built) or 'another torch'}: {lacks}"


def missing_symbols(
    advice: BinaryFixes, symbols: Sequence[MissingSymbol], binaries: Sequence[Binary]
) -> Iterator[Cause]:
    groups: dict[str, list[MissingSymbol]] = {}
    for symbol in {symbol.name: symbol for symbol in reversed(symbols)}.values():
        groups.setdefault(_symbol_kind(symbol), []).insert(0, symbol)
    if "torch" in groups:  # torch's libraries export pieces of the C++ library that they were built with
        groups["torch"] += groups.pop("standard", [])
    links_driver = any(name in DRIVER_LIBRARIES for binary in binaries for name in binary.library.needed)
    for kind in (kind for kind in ("torch", *_SYMBOL_CAUSES) if kind in groups):
        group = groups[kind]
        first, more = group[0], f" and {len(group) - 1} more" if len(group) > 1 else ""
        if kind == "torch":
            code, summary = _torch_symbols_cause(advice, group)
        else:
            code, template = _SYMBOL_CAUSES["other" if kind == "driver" and not links_driver else kind]
            library = first.unlinked or first.expected_in
            summary = template.format(symbols=readable(first).partition("(")[0][:60] + more, library=library)
        fixes = [advice.rebuild("build it here")]
        if kind in ("torch", "cuda"):
            fixes = [advice.rebuild(_FOR_THIS_TORCH), *advice.matching_torch()]
        elif first.unlinked:
            link = shlex.join(["patchelf", "--add-needed", first.unlinked, first.needed_by])
            fixes.append(Fix("in the library's folder, link it", (link,)))
        shown, hidden = group[:_MAX_SHOWN], group[_MAX_SHOWN:]
        evidence = [f"{item.needed_by}: undefined symbol {_shortened(readable(item))}" for item in shown]
        evidence += [f"and {len(hidden)} more; -v lists them all"] if hidden else []
        yield Cause(code, summary, evidence=tuple(map(Evidence, evidence)), fixes=tuple(fixes))


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_SYMBOL_LENGTH else text[: _MAX_SYMBOL_LENGTH - 3] + "..."
