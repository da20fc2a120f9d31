"""Runs the test in a project's notes that compares its kernels with plain torch."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path

from extsmith.model.cause import Fix
from extsmith.model.errors import BlockedError
from extsmith.model.notes import Note
from extsmith.pipeline.build_log import running
from extsmith.pipeline.early_start import EarlyStarts
from extsmith.pipeline.job import Job
from extsmith.pipeline.wheel.verify import UnpackedWheel
from extsmith.probe.python import GUEST, without_loader_variables
from extsmith.system.files import read_json, write_json
from extsmith.system.processes import Command

_REQUEST, _RESULT = "self-test.json", "self-test-result.json"


def _usable_gpus(job: Job, note: Note, unpacked: UnpackedWheel | None) -> list[str]:
    """This machine's GPUs that the project supports and the wheel has code for."""
    usable = []
    for gpu in job.machine.gpus:
        target = gpu.arch or gpu.gfx
        is_supported = not (gpu.arch and note.gpus) or gpu.arch in note.gpus
        if target and is_supported and (not unpacked or unpacked.gpu_code.runs_on(target, job.torch.cuda)):
            usable.append(str(target).partition(":")[0])
    return usable


def _command(python: Path, folder: Path) -> Command:
    return [python, GUEST / "kernel_test.py", folder / _REQUEST, folder / _RESULT]


def start_kernel_test(job: Job, python: Path, folder: Path, early: EarlyStarts) -> None:
    """For a wheel that will be unpacked below `folder`."""
    early.start(_command(python, folder), without_loader_variables(job.settings.environ), folder)


def check_kernels(
    job: Job,
    note: Note,
    python: Path,
    unpacked: UnpackedWheel | None = None,
    early: EarlyStarts | None = None,
) -> bool | None:
    """Tests the wheel, or else what is installed. Returns whether it passed, or None if it could not tell.

    Only wrong values raise, and only from a test that is known to pass on that kind of device.
    """
    name, log = note.name, job.new_log(f"{note.name}-selftest")
    job.progress.stage(f"running the self-test of {name}")
    with nullcontext(unpacked.site.parent) if unpacked else job.cache.work_folder() as folder:
        (folder / _RESULT).unlink(missing_ok=True)  # of an earlier try
        site, gpus = str(unpacked.site) if unpacked else None, _usable_gpus(job, note, unpacked)
        write_json(folder / _REQUEST, {"code": note.kernel_test, "site": site, "gpus": gpus})
        variables = without_loader_variables(job.settings.environ)
        with (early.running if early else running)(_command(python, folder), variables, folder) as child:
            child.finish(log, job.progress)
        result = read_json(folder / _RESULT) or {"status": "error", "detail": "it crashed or timed out"}
    status, detail, device = result["status"], result["detail"], result.get("device")
    if status == "passed":
        job.progress.note(f"{name} passed its self-test on the {str(device).upper()}")
    elif status == "skipped":
        job.progress.note(f"the self-test of {name} is skipped: {detail}")
    elif status == "error":
        job.progress.warn(f"the self-test of {name} did not finish: {detail}. See {log}")
        return None
    elif note.verified in (None, "gpu", device):
        fix = Fix("Try another release of it, and report this to its project")
        raise BlockedError("inconclusive", f"{name} fails its self-test: {detail}", fix, log=log)
    else:
        job.progress.warn(f"{name} fails its self-test, which may itself be wrong: {detail}. See {log}")
        return False
    log.unlink()
    return True if status == "passed" else None
