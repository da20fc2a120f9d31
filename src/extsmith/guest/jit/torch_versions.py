"""Makes torch's own loader continue from the versions that extsmith has loaded.

Otherwise it builds at the path of a loaded library, and the dynamic loader gives it the old code.
"""

import importlib
from typing import Any, Callable, Optional

from .loading import ExtensionVersion, version_key


def share_versions(loader: Any, last_version: Callable[[str], Optional[ExtensionVersion]]) -> None:
    versioner = loader.JIT_EXTENSION_VERSIONER
    original = versioner.bump_version_if_changed
    entry = importlib.import_module("torch.utils._cpp_extension_versioner").Entry

    def bump_version_if_changed(name: str, source_files: Any, *args: Any, **options: Any) -> Any:
        last, current = last_version(name), versioner.get_version(name)
        if last and (current is None or current < last.number):
            names = ("build_arguments", "build_directory", "with_cuda", "is_standalone")
            flags, folder, with_cuda, standalone = (options.get(option, ()) for option in names)
            is_same = version_key(source_files, (), flags, folder, with_cuda, standalone) == last.load.key
            # The hash never matches, so torch adds one. An unchanged load must keep its number.
            versioner.entries[name] = entry(version=last.number - is_same, hash=None)
        return original(name, source_files, *args, **options)

    versioner.bump_version_if_changed = bump_version_if_changed
