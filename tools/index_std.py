"""Regenerates std.index: libstdc++'s headers as each of conda-forge's gccs sees them under each -std.

Needs a gcc on PATH, and the C library's headers.
"""

from __future__ import annotations

import re
import subprocess
from collections import defaultdict
from functools import cache
from pathlib import Path

from index_builder import Builder, Pair, Release, resolved_links
from index_declarations import Declarations, declarations, qualified
from index_sources import cache_folder, conda_packages, unpack_conda
from index_tokens import tokenize, without_comments

from extsmith.knowledge.lifetimes import DECLARED_IN, UNKNOWN

# The year of each standard, its name while a draft, and the first gcc that takes that name.
_STANDARDS = (
    (1998, "98", 0),
    (2011, "11", 0),
    (2014, "14", 0),
    (2017, "1z", 0),
    (2020, "2a", 8),
    (2023, "2b", 11),
    (2026, "2c", 14),
)
_USUAL_HOMES = ("utility", "cmath", "algorithm", "iterator")  # of a name that other headers overload
_LINE_MARK = re.compile(r'^# \d+ "([^"]*)".*$', re.MULTILINE)
_ABI_NAMESPACE = re.compile(r"(?<!inline )namespace (__cxx11|_V2)\b")


def _compilers(folder: Path) -> dict[int, tuple[Path, Path]]:
    """The compiler proper and the header folder of each major version's last release."""
    libraries = {str(record.version): record for record in conda_packages("libstdcxx-devel_linux-64", folder)}
    newest = {
        int(str(record.version).split(".")[0]): record
        for record in conda_packages("gxx_impl_linux-64", folder)
        if str(record.version) in libraries
    }
    found = {}
    for major, record in newest.items():
        compiler = next(unpack_conda(record, folder).rglob("cc1plus"))
        headers = unpack_conda(libraries[str(record.version)], folder)
        found[major] = compiler, next(headers.rglob("bits/stl_vector.h")).parents[1]
    return found


def _preprocessed(compiler: Path, root: Path, headers: list[str], standard: str) -> dict[str, Declarations]:
    """What each file declares."""

    def gcc(option: str) -> str:
        return subprocess.check_output(["gcc", option], text=True).strip()

    target = next(root.glob("*/bits/c++config.h")).parents[1]
    system = Path("/usr/include")
    folders = [
        root,
        target,
        root / "backward",
        gcc("-print-file-name=include"),
        system / gcc("-print-multiarch"),
    ]
    command = [str(compiler), "-E", "-quiet", "-nostdinc", "-D_GNU_SOURCE", f"-std=c++{standard}", "-"]
    command += [f"-isystem{path}" for path in (*folders, system)]
    # <execution> goes last: gcc 9's stops at TBB's headers, after it has declared its own names.
    source = "".join(
        f"#include <{header}>\n" for header in sorted(headers, key=lambda name: name == "execution")
    )
    # An #error in a header that is too new for this standard does not stop the rest.
    result = subprocess.run(
        command, input=source, capture_output=True, text=True, errors="replace", check=False
    )
    if re.search("fatal error: (?!tbb/)", result.stderr) or not result.stdout:
        raise RuntimeError(result.stderr)
    parts = _LINE_MARK.split(_ABI_NAMESPACE.sub(r"inline namespace \1", result.stdout))
    texts = defaultdict(list)
    for path, text in zip(parts[1::2], parts[2::2], strict=True):
        if Path(path).is_relative_to(root):
            texts[path].append(re.sub(r"(?m)^#.*", "", text))
    return {
        path: declarations(tokenize(without_comments("".join(text).encode()))) for path, text in texts.items()
    }


@cache
def _public_header(path: str, root: Path) -> str | None:
    """An internal header's opening comment names the one to include."""
    file = Path(path)
    if file.parent == root:
        return file.name
    if file.name == "c++config.h":
        return "cstddef"
    found = re.search(r"@headername\{([\w.]+)", file.read_text(errors="replace"))
    return found[1] if found else None


def _is_public(scope: str, name: str) -> bool:
    return scope.partition("::")[0] == "std" and not re.search(r"\b_", qualified(scope, name))


def _homes(files: dict[str, Declarations], root: Path, headers: list[str]) -> dict[Pair, str]:
    """The header to include for each name, where that is clear."""
    candidates: dict[Pair, set[str]] = defaultdict(set)
    for path, found in files.items():
        header = _public_header(path, root)
        for pair in found.names - found.announced:
            if _is_public(*pair):
                candidates[pair].update([header] if header else [])
    homes = {}
    for (scope, name), declaring in candidates.items():
        declaring = candidates.get((scope, f"basic_{name}"), declaring)  # <iosfwd> has the aliases
        if scope == "std" and name in (declaring or headers):
            homes[scope, name] = name
        elif len(declaring) == 1:
            homes[scope, name] = min(declaring)
        elif usual := [header for header in _USUAL_HOMES if header in declaring]:
            homes[scope, name] = usual[0]
    return homes


def _release(files: dict[str, Declarations], root: Path, headers: list[str]) -> Release:
    names = set().union(*(found.names for found in files.values()))
    written = set().union(*(found.links for found in files.values()))
    links = {link for link in resolved_links(written, names) if link[1] != UNKNOWN}
    bases = {target for _, target in links}
    return Release(
        {header for pair, header in _homes(files, root, headers).items() if pair[0].count("::") < 2},
        {
            (scope, name)
            for scope, name in names
            if name == "std" or _is_public(scope, name) or (scope in bases and name[0] != "_")
        },
        {link for link in links if link[0] in bases or _is_public(link[0], "")},
    )


def main() -> None:
    folder = cache_folder(__doc__)
    builder = Builder()
    homes: dict[Pair, str] = {}
    for major, (compiler, root) in _compilers(folder).items():
        headers = sorted(path.name for path in root.iterdir() if path.is_file() and not path.suffix)
        releases = {}
        for year, standard, first_gcc in _STANDARDS:
            if major >= first_gcc:
                files = _preprocessed(compiler, root, headers, standard)
                releases[year] = _release(files, root, headers)
                # Keep the first result: later standards add overloads in other headers.
                homes = _homes(files, root, headers) | homes
        nameless = set(headers).difference(*(release.headers for release in releases.values()))
        for year, release in releases.items():
            release.headers = release.headers & set(headers) | nameless
            builder.add((major, year), release)
        print(f"gcc {major}: {len(headers)} headers, {len(release.names)} names", flush=True)
    rows = [(DECLARED_IN + qualified(*pair).removeprefix("std::"), header) for pair, header in homes.items()]
    builder.write("std", "libstdc++ from conda-forge's gcc packages. Written by tools/index_std.py.", rows)


if __name__ == "__main__":
    main()
