"""The private copy in which a request's sources are mended.

The copy of /a/b.cpp is ROOT/a/b.cpp. Only the sources and the project's headers that they include are copied. All
else is linked, so every #include finds the same content, however large the user's folders are.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from extsmith.cxx.arguments import include_folders
from extsmith.fetch.folders import in_copy
from extsmith.guest.inputs import Inputs, digest_in, digest_of_bytes
from extsmith.guest.jit.hip import with_headers
from extsmith.guest.jit.request import LoadRequest
from extsmith.jit.commands import words_of
from extsmith.project.scripts import text_of
from extsmith.system.files import remove

_MIN_PROJECT_DEPTH = 3  # in path parts: /usr and /home are no projects


def _is_in_project(folder: Path, sources: Path, request: LoadRequest) -> bool:
    """Whether an include folder is near the sources, and so is not that of an installed library."""
    site = Path(request.torch_root).resolve().parent
    if sources.is_relative_to(site):
        return folder.parts[: len(site.parts) + 1] == sources.parts[: len(site.parts) + 1]
    above = [path for path in (sources, *sources.parents[:2]) if len(path.parts) >= _MIN_PROJECT_DEPTH]
    is_installed = any(map(folder.is_relative_to, (site, Path(request.python_include).resolve().parent)))
    return folder.is_relative_to(above[-1] if above else sources) and not is_installed


class PrivateCopy:
    def __init__(self, request: LoadRequest, root: Path) -> None:
        self.root = root.resolve()
        home = Path(request.directory or Path.cwd() / f"{request.name}-inline").resolve()
        self._generated = {home / name: text for name, text in request.texts.items()}
        # A source that is a link keeps its place, since its #include lines are looked up from there.
        sources = [Path(file).parent.resolve() / Path(file).name for file in request.files]
        texts = {str(file): text_of(file) for file in sources} | {
            str(f): t for f, t in self._generated.items()
        }
        common = Path(os.path.commonpath([os.path.dirname(file) for file in texts]))
        in_flags = include_folders(words_of([*request.cflags, *request.cuda_cflags]), nvcc=request.with_cuda)
        named = [
            Path(folder).resolve() for folder in (*request.include_paths, *filter(os.path.isabs, in_flags))
        ]
        own = [
            folder for folder in named if _is_in_project(folder, common if sources else Path.cwd(), request)
        ]
        files = {Path(file).resolve() for file in with_headers(texts, list(map(str, own)))}
        self._files = {file: file.read_bytes() for file in files - self._generated.keys()}
        self._files |= {file: text.encode(errors="surrogateescape") for file, text in self._generated.items()}
        self._folders = {
            *own,
            *(folder for file in (*self._files, *sources, *own) for folder in file.parents),
        }
        self.top = in_copy(self.root, Path(os.path.commonpath([file.parent for file in self._files])))

        # The folders of the flags follow `include_paths`, as they do on the command line.
        searched = [*named[: len(request.include_paths)], *own]
        self.request = request._replace(
            files=[str(in_copy(self.root, file)) for file in (*sources, *self._generated)],
            texts={},
            include_paths=list(
                dict.fromkeys(str(in_copy(self.root, f) if f in own else f) for f in searched)
            ),
        )

    def reset(self) -> None:
        remove(self.root)
        for folder in self._folders:
            in_copy(self.root, folder).mkdir(parents=True, exist_ok=True)
        for file, content in self._files.items():
            in_copy(self.root, file).write_bytes(content)
        for folder in self._folders:
            with suppress(OSError):  # it may be absent or unreadable
                for path in set(folder.iterdir()) - self._folders - self._files.keys():
                    target = Path(os.path.realpath(path)) if path.is_symlink() else path
                    is_copied = target in self._files or target in self._folders
                    in_copy(self.root, path).symlink_to(in_copy(self.root, target) if is_copied else path)

    def holds(self, path: str) -> bool:
        return path.startswith(f"{self.root}/")

    def with_users_paths(self, text: str) -> str:
        return re.sub(f"{re.escape(str(self.root))}(?=/)", "", text)

    def users_inputs(self, inputs: Inputs) -> Inputs:
        """Replaces what a build read in the copy with the user's files that the copy was made from."""
        result = inputs.moved(lambda path: None if self.holds(path) else path)
        for path, state in inputs.states():
            if not self.holds(path):
                continue
            users, real = self.with_users_paths(path), os.path.realpath(path)
            original = Path(self.with_users_paths(real))
            if state is None:
                result.set(users, None)
            elif not digest_in(state):
                (result.add_listing if path.endswith("/.") else result.add_search)(users)
            elif not self.holds(real):
                result.set(users, state)
            elif original in self._files and original not in self._generated:
                result.set(users, f"{digest_of_bytes(self._files[original])}@")
        return result
