"""Gets CUDA 11 from NVIDIA's redistributable archives, or from a mirror of them, by their manifest."""

from __future__ import annotations

import json
import lzma
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from extsmith.fetch.archives import tarfile
from extsmith.fetch.pip_settings import PipSettings
from extsmith.knowledge.files import table
from extsmith.model.cause import Fix
from extsmith.model.environment import Python
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.spec import without_credentials
from extsmith.model.toolchain import Download
from extsmith.model.version import Version, dotted, version
from extsmith.system.cache import Cache
from extsmith.system.files import file_digest, remove
from extsmith.system.settings import Settings

if TYPE_CHECKING:
    from extsmith.fetch.index import PackageIndex

_MAX_MANIFEST_BYTES = 4 << 20
_RELATIVE_PATH = re.compile(r"(\w[\w.+-]*/)*\w[\w.+-]*")
_MIRROR_FIX = Fix(
    "Check the connection and pip's proxy and certificate settings, or name a mirror of NVIDIA's archives",
    ("export EXTSMITH_CUDA_MIRROR=https://mirror.example/cuda/redist",),
)


class NotOfferedError(Exception):
    """A channel or a mirror does not have it."""


class MirrorUnreachableError(BlockedError):
    """The mirror does not answer, or drops the connection."""


@dataclass(frozen=True)
class CudaArchive:
    component: str
    path: str  # below the mirror
    sha256: str
    size: int
    licence: str

    @property
    def file_name(self) -> str:
        return PurePosixPath(self.path).name


def releases() -> list[Version]:
    return [version(text) for text in table("cuda_archives")["manifests"]]


def serves(download: Download) -> bool:
    listed = table("cuda_archives")
    return download.part in ("cuda", *listed["libraries"]) and download.version in listed["manifests"]


def library_download(name: str, cuda: Version) -> Download:
    """The download is optional, since the #include that needs it may be in code that is not built."""
    nearest = min(releases(), key=lambda release: abs(release[1] - cuda[1]))
    label = table("cuda_archives")["libraries"][name]["label"]
    return Download(part=name, version=dotted(nearest), label=label, optional=True)


def components_of(download: Download) -> tuple[list[str], list[str]]:
    """The required components and the optional ones."""
    toolkit = table("cuda_archives")["toolkit"]
    return (toolkit["components"], toolkit["extras"]) if download.part == "cuda" else ([download.part], [])


def runfile_fix(cuda: str) -> Fix:
    return Fix(
        f"Get the runfile of CUDA {cuda} from NVIDIA's CUDA Toolkit Archive. It installs without root",
        (
            f'sh cuda_{cuda}.*_linux.run --silent --toolkit --override --installpath="$HOME/cuda-{cuda}"',
            f'export CUDA_HOME="$HOME/cuda-{cuda}"',
        ),
    )


class Mirror:
    def __init__(self, settings: Settings, python: Python, cache: Cache) -> None:
        self._python = python
        self._cache = cache
        self._manifests: dict[str, dict[str, Any] | None] = {}
        self._unreachable: BlockedError | None = None  # remembered, so that the timeout is paid only once
        named = settings.cuda_mirror
        if named and "://" not in named:
            named = Path(os.path.abspath(os.path.expanduser(named))).as_uri()
        self._url = (named or table("cuda_archives")["url"]).rstrip("/")
        self.name = without_credentials(self._url) if named else "NVIDIA"
        self.is_local = self._url.startswith("file:")

    @cached_property
    def _index(self) -> PackageIndex:
        from extsmith.fetch.index import PackageIndex  # slow to import

        return PackageIndex(PipSettings(self._python), self._python, self._cache)

    @contextmanager
    def _fetched(self, path: str, release: str) -> Iterator[Path | None]:
        """Yields None if there is no such file. The downloaded copy is always removed afterwards."""
        if self._unreachable:
            raise self._unreachable
        with self._cache.writing(self._cache.root / "tools" / f"from-mirror-{PurePosixPath(path).name}"):
            try:
                file: Path | None = self._index.download(f"{self._url}/{path}")
            except UsageError as error:
                if error.causes[0].code == "setting-malformed":
                    raise
                file = None
            except BlockedError as error:
                why = tuple(evidence.text for evidence in error.causes[0].evidence)
                fixes = (_MIRROR_FIX, runfile_fix(release))
                self._unreachable = MirrorUnreachableError(
                    "network-failure", str(error), *fixes, evidence=why
                )
                raise self._unreachable from None
            try:
                yield file if file and file.is_file() else None
            finally:
                if file and not self.is_local:
                    remove(file.parent)

    def _damaged(self, summary: str, *evidence: str) -> BlockedError:
        fix = Fix(f"Nothing was kept. Try again; if it fails again, the copy at {self.name} is damaged")
        return BlockedError("network-failure", summary, fix, _MIRROR_FIX, evidence=evidence)

    def _manifest(self, name: str, release: str) -> dict[str, Any] | None:
        if name not in self._manifests:
            with self._fetched(name, release) as file:
                try:
                    fits = file and file.stat().st_size <= _MAX_MANIFEST_BYTES
                    document = json.loads(file.read_bytes()) if file and fits else None
                except (ValueError, RecursionError):
                    document = None
            if file and not isinstance(document, dict):
                raise self._damaged(f"{name} from {self.name} is not a manifest")
            self._manifests[name] = document
        return self._manifests[name]

    def archives(self, download: Download) -> list[CudaArchive]:
        name = table("cuda_archives")["manifests"][download.version]
        manifest = self._manifest(name, download.version)
        if manifest is None:
            raise NotOfferedError(f"{self.name} has no {name}")
        system = table("cuda_archives")["platforms"].get(platform.machine(), platform.machine())
        required, extras = components_of(download)
        found = []
        for component in (*required, *extras):
            row = manifest.get(component)
            if isinstance(row, dict) and system in row:
                found.append(self._archive(component, row, system, name))
            elif component in required:
                raise NotOfferedError(f"{name} from {self.name} lists no {component} for {system}")
        return found

    def _archive(self, component: str, row: dict[str, Any], system: str, manifest: str) -> CudaArchive:
        entry = row[system] if isinstance(row[system], dict) else {}
        path, sha256, size = (str(entry.get(key, "")) for key in ("relative_path", "sha256", "size"))
        if not _RELATIVE_PATH.fullmatch(path) or not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
            raise self._damaged(
                f"{manifest} from {self.name} gives no usable path and SHA-256 for {component}"
            )
        stated = int(size) if re.fullmatch(r"[0-9]{1,15}", size) else 0
        return CudaArchive(component, path, sha256.lower(), stated, str(row.get("license") or "not stated"))

    def install(self, download: Download, archives: list[CudaArchive], folder: Path) -> None:
        """Merges them into one new folder."""
        folder.mkdir()
        for archive in archives:
            with self._fetched(archive.path, download.version) as file:
                if not file:
                    raise NotOfferedError(f"{self.name} has no {archive.path}, though its manifest lists it")
                if (actual := file_digest(file)) != archive.sha256:
                    raise self._damaged(
                        f"{archive.file_name} does not have the SHA-256 that the manifest states",
                        f"stated:   {archive.sha256}, {archive.size} bytes",
                        f"received: {actual}, {file.stat().st_size} bytes",
                    )
                try:
                    _unpack(file, folder, archive.component, static=download.part == "cuda")
                except (tarfile.TarError, lzma.LZMAError, EOFError) as error:
                    why = str(error).partition("\n")[0]
                    raise self._damaged(f"{archive.file_name} cannot be unpacked", why) from None
        if (folder / "lib").is_dir() and not (folder / "lib64").exists():
            (folder / "lib64").symlink_to("lib")  # where nvcc.profile looks


def _unpack(file: Path, folder: Path, component: str, *, static: bool) -> None:
    """An archive has one folder at its top, and in it a LICENSE beside bin, include or lib."""

    def inside(name: str) -> str:
        return "/".join(PurePosixPath(name).parts[1:])

    def placed(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
        name = inside(member.name)
        if not name or (name.endswith(".a") and not static):  # those of the maths libraries are gigabytes
            return None
        name = f"licences/{component}" if name == "LICENSE" else name
        link = inside(member.linkname) if member.islnk() else member.linkname
        return tarfile.data_filter(member.replace(name=name, linkname=link, deep=False), destination)

    with tarfile.open(file) as tar:
        tar.extractall(folder, filter=placed)
