"""Reads the details that differ between torch releases from the source of the installed loader.

Importing torch.utils.cpp_extension would take several times as long as a whole cached load.
"""

import ast
import inspect
import os
import re
from functools import lru_cache
from typing import Any, Dict, Optional, Sequence

_SUPPORTED_ARGUMENTS = {
    *("name", "sources", "cpp_sources", "cuda_sources", "functions", "build_directory", "verbose"),
    *("extra_cflags", "extra_cuda_cflags", "extra_sycl_cflags", "extra_ldflags", "extra_include_paths"),
    *("with_cuda", "is_python_module", "is_standalone", "with_pytorch_error_handling", "no_implicit_headers"),
    *("module_name", "path"),  # of _import_module_from_library
    "keep_intermediates",  # torch applies it only to what hipify writes
    "use_pch",  # the compiler wrappers precompile headers whenever that saves time
}


class LoaderSignature:
    def __init__(self, torch_root: str) -> None:
        try:
            with open(os.path.join(torch_root, "utils", "cpp_extension.py"), encoding="utf-8") as file:
                self.source = file.read()
        except OSError:
            self.source = ""

    def definition(self, function: str) -> str:
        """The text of a function, or an empty string if this torch has none by that name."""
        start = self.source.find("\ndef {}(".format(function))
        end = self.source.find("\ndef ", start + 1)
        return self.source[start + 1 : end if end >= 0 else None] if start >= 0 else ""

    def signature(self, function: str) -> Optional[inspect.Signature]:
        header = re.match(r"def .*?\)( *->[^:]+)?:\n", self.definition(function), re.DOTALL)
        if not header:
            return None
        tree: Any = ast.parse(header.group() + " pass").body[0]
        names, kind = [parameter.arg for parameter in tree.args.args], inspect.Parameter.POSITIONAL_OR_KEYWORD
        if tree.args.kwonlyargs or tree.args.vararg or tree.args.kwarg:
            return None
        try:
            defaults = [ast.literal_eval(default) for default in tree.args.defaults]
        except ValueError:
            return None
        defaults[:0] = [inspect.Parameter.empty] * (len(names) - len(defaults))
        return inspect.Signature([inspect.Parameter(n, kind, default=d) for n, d in zip(names, defaults)])

    def bind(self, function: str, args: Sequence[Any], kwargs: Dict[str, Any]) -> Optional[Dict[str, Any]]:
        """Every argument by name. None if torch must handle the call, even if only to raise an error."""
        signature = self.signature(function)
        if not signature:
            return None
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:
            return None
        for name, value in bound.arguments.items():
            if name not in _SUPPORTED_ARGUMENTS and value and value != signature.parameters[name].default:
                return None  # SYCL, or something newer than extsmith
        bound.apply_defaults()
        return dict(bound.arguments)

    @property
    def returns_library_path(self) -> bool:
        return "return filepath" in self.definition("_import_module_from_library")

    def flags_named(self, name: str) -> Sequence[str]:
        listed = re.search(r"\n{} = (\[.*?\])".format(name), self.source, re.DOTALL)
        return list(ast.literal_eval(listed.group(1))) if listed else []


@lru_cache(maxsize=None)
def loader_signature(torch_root: str) -> LoaderSignature:
    return LoaderSignature(torch_root)
