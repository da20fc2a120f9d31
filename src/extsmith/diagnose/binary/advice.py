"""The commands that fix a binary, for the inspected environment."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from extsmith.binary.facts import InspectedPackage
from extsmith.diagnose.binary.systems import Linux, Windows, system_advice
from extsmith.knowledge.publishers import publishers_covering
from extsmith.model.cause import Fix
from extsmith.model.environment import Environment, Torch
from extsmith.model.version import dotted


def short_list(names: Iterable[str], limit: int = 3) -> str:
    """Such as "a, b, c and 2 more"."""
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:limit]) + (
        f" and {len(distinct) - limit} more" if len(distinct) > limit else ""
    )


def meets_pin(torch: Torch, pin: str | None) -> bool:
    with suppress(ValueError):
        return not pin or SpecifierSet(pin).contains(torch.full_version or "", prereleases=True)
    return True


@dataclass(frozen=True)
class BinaryFixes:
    inspected: InspectedPackage
    machine: Environment
    python_option: str | None = None  # as the user gave it

    @property
    def system(self) -> Linux | Windows:
        return system_advice(self.machine)

    def _install(self, *words: str) -> str:
        python = ("--python", self.python_option) if self.python_option else ()
        return self.system.command(["extsmith", "install", *python, *words])

    def pip(self, *words: str) -> str:
        python = [str(self.machine.python.executable), "-m"] if self.python_option else []
        return self.system.command([*python, "pip", *words])

    def rebuild(self, why: str, *options: str) -> Fix:
        inspected = self.inspected
        if inspected.is_torch:
            return Fix("install a torch that fits", (self.pip("install", "--force-reinstall", "torch"),))
        can_repair = inspected.recorded and not inspected.is_from_wheel_file
        what = ("--repair", inspected.name) if can_repair else inspected.origin
        if (
            "==" in "".join(what)
            and self.machine.torch
            and not meets_pin(self.machine.torch, inspected.torch_pin)
        ):
            what, why = (inspected.name,), f"{why}, or take the release that is made for this torch"
        command = self._install(*options, *(what or ["SOURCE"]))
        return Fix(why if what else f"{why}, with its project's name, folder or URL as SOURCE", (command,))

    def _published_wheel(self) -> tuple[Fix, ...]:
        """Judged with no network. Code from a repository or a folder may differ from any published release."""
        name, torch = self.inspected.name, self.machine.torch
        is_release = "".join(self.inspected.origin).partition("==")[0] == name
        if not (self.system.prefers_wheels and torch and is_release):
            return ()
        rows = publishers_covering(name, self.machine)
        if rows and rows[0].third_party:
            names = [row.name for row in rows]
            summary = f"a third party ({', '.join(names)}) probably has a wheel for {torch}. If you trust it"
            return (Fix(summary, (self._install("--publishers", ",".join(names), name),)),)
        if rows or not meets_pin(torch, self.inspected.torch_pin):
            return (Fix(f"install the wheel that its makers publish for {torch}", (self._install(name),)),)
        return ()

    def replace(self, why: str) -> tuple[Fix, ...]:
        """For a package that is built for another torch, Python or system."""
        published, rebuild = self._published_wheel(), self.rebuild(why)
        return published if published and published[0].commands == rebuild.commands else (*published, rebuild)

    def for_this_torch(self) -> tuple[Fix, ...]:
        return (*self.replace("build it for this torch"), *self.matching_torch())

    def matching_torch(self) -> tuple[Fix, ...]:
        built_for, pin = self.inspected.built_for, self.inspected.torch_pin
        if built_for.torch:
            pin = f"=={dotted(built_for.torch)}{'.*' * (len(built_for.torch) < 3)}"
        torch = self.machine.torch
        if not pin or (torch and meets_pin(torch, pin)):
            return ()
        cuda = f" (its build for CUDA {dotted(built_for.cuda)})" if built_for.cuda else ""
        return (Fix(f"install the torch that it was built for{cuda}", (self.pip("install", f"torch{pin}"),)),)
