"""Wheels from publishers: each shipped layout, who may be asked, and `extsmith wheels`. All hosts are on loopback."""

import json
import platform
import shlex
import shutil
import socket
import sys
from dataclasses import replace
from urllib.parse import unquote

import pytest
from binary_support import C10, IN_EVERY_TORCH, IN_NO_TORCH, SUFFIX, in_process, library, module
from publishing import Web, source_project
from schemas import validated
from support import write_files

from extsmith.cli.main import main
from extsmith.knowledge.notes import included_notes
from extsmith.knowledge.publishers import shipped_publishers
from extsmith.pipeline import job
from extsmith.pipeline.wheelhouse import publishers
from extsmith.project.notes import repository_of

PY = f"{sys.version_info.major}{sys.version_info.minor}"
PLATFORM = f"linux_{platform.machine()}"
TAG = f"cp{PY}-cp{PY}-{PLATFORM}.whl"
GITHUB = "github.com/{}/releases/download/v1.0/"
# For torch 2.8.0+cu128, as each publisher spells it: the wheel, and the page that lists it.
LAYOUTS = {
    "flash-attn": (
        GITHUB.format("Dao-AILab/flash-attention") + f"flash_attn-1.0+cu12torch2.8cxx11abiTRUE-{TAG}",
        None,
    ),
    "mamba-ssm": (
        GITHUB.format("state-spaces/mamba") + f"mamba_ssm-1.0+cu12torch2.8cxx11abiTRUE-{TAG}",
        None,
    ),
    "causal-conv1d": (
        GITHUB.format("Dao-AILab/causal-conv1d") + f"causal_conv1d-1.0+cu12torch2.8cxx11abiTRUE-{TAG}",
        None,
    ),
    "exllamav2": (GITHUB.format("turboderp-org/exllamav2") + f"exllamav2-1.0+cu128.torch2.8.0-{TAG}", None),
    "exllamav3": (GITHUB.format("turboderp-org/exllamav3") + f"exllamav3-1.0+cu128.torch2.8.0-{TAG}", None),
    "nunchaku": (GITHUB.format("nunchaku-tech/nunchaku") + f"nunchaku-1.0+torch2.8-{TAG}", None),
    "xformers": (
        f"files/xformers-1.0-cp39-abi3-{PLATFORM}.whl",
        "download.pytorch.org/whl/cu128/xformers/index.html",
    ),
    "gsplat": (f"files/gsplat-1.0+pt28cu128-{TAG}", "docs.gsplat.studio/whl/gsplat/index.html"),
    "pytorch3d": (
        f"files/pytorch3d-1.0-{TAG}",
        f"dl.fbaipublicfiles.com/pytorch3d/packaging/wheels/py{PY}_cu128_pyt280/download.html",
    ),
    "detectron2": (
        f"files/detectron2-1.0+cu128-{TAG}",
        "dl.fbaipublicfiles.com/detectron2/wheels/cu128/torch2.8/index.html",
    ),
    "mmcv": (
        f"download.openmmlab.com/mmcv/dist/cu128/torch2.8.0/mmcv-1.0-{TAG}",
        "download.openmmlab.com/mmcv/dist/cu128/torch2.8/index.html",
    ),
    "pyg-lib": (
        f"files/pyg_lib-1.0+pt28cu128-cp310-abi3-{PLATFORM}.whl",
        "data.pyg.org/whl/torch-2.8.0+cu128.html",
    ),
    "pyg": (f"files/torch_scatter-1.0+pt28cu128-{TAG}", "data.pyg.org/whl/torch-2.8.0+cu128.html"),
    "kaolin": (f"files/kaolin-1.0-{TAG}", "nvidia-kaolin.s3.us-east-2.amazonaws.com/torch-2.8.0_cu128.html"),
    "natten": (f"files/natten-1.0+torch280cu128-{TAG}", "whl.natten.org/index.html"),
    "flashinfer": (
        f"files/flashinfer_jit_cache-1.0+cu128-cp39-abi3-{PLATFORM}.whl",
        "flashinfer.ai/whl/cu128/flashinfer-jit-cache/index.html",
    ),
    "astral": (
        f"files/deepspeed-1.0+cu.12.8.torch.2.8-{TAG}",
        "wheels.astral.sh/simple/cu128/deepspeed/index.html",
    ),
    "miropsota": (
        f"files/fairseq-1.0+864913fpt2.8.0cu128-{TAG}",
        "miropsota.github.io/torch_packages_builder/fairseq/index.html",
    ),
    "mjun0812": (
        f"files/flash_attn_3-1.0+cu128torch2.8gite2743ab-cp39-abi3-{PLATFORM}.whl",
        "raw.githubusercontent.com/mjun0812/flash-attention-prebuild-wheels/main/doc/packages.md",
    ),
    "woct0rdho": (
        f"files/sageattention-1.0+cu128torch2.7.0andhigher.post4-cp39-abi3-{PLATFORM}.whl",
        "api.github.com/repos/woct0rdho/SageAttention/releases",
    ),
    "comfy-env": (
        f"files/nvdiffrast-1.0+cu128torch2.8-{TAG}",
        "pozzettiandrea.github.io/cuda-wheels/v2/nvdiffrast/index.html",
    ),
}
ONE_OF_EACH_KIND = ("flash-attn", "gsplat", "pyg", "mjun0812")
FLASH, ASTRAL_PAGE = LAYOUTS["flash-attn"][0], "wheels.astral.sh/simple/cu128/flash-attn/index.html"
ORIGIN = "import torch, sample._C; print(sample.ORIGIN)"


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    sources = {"good": module("_C", IN_EVERY_TORCH), "stale": module("_C", IN_NO_TORCH)}
    built = {name: library(folder / f"{name}.so", source, *C10) for name, source in sources.items()}
    stable = module("_C", "aoti_torch_dtype_float32")
    return built | {"stable": library(folder / "stable.so", stable, *C10, "-ltorch_cpu")}


@pytest.fixture
def web(tmp_path, monkeypatch):
    served = Web(tmp_path / "web")
    # The Windows publisher is asked here too, since the tests run on Linux.
    rows = tuple(replace(row, platforms=()) for row in served.shipped_rows)
    monkeypatch.setattr(publishers, "shipped_publishers", lambda: rows)
    monkeypatch.setenv("EXTSMITH_PUBLISHERS", "makers")
    yield served
    served.close()


@pytest.fixture
def run(target, index, web, capsys, monkeypatch, tmp_path):
    """Runs a command in this process, where the test runner's torch passes for 2.8.0+cu128."""
    machine = job.probe_machine(job.Settings(cache_dir=tmp_path / "cache", python=str(target.folder)))
    labels = {"version": (2, 8, 0), "full_version": "2.8.0+cu128", "variant": "cuda", "cuda": (12, 8)}
    machine = replace(machine, torch=replace(machine.torch, cxx11_abi=True, **labels), driver_cuda=None)
    monkeypatch.setattr(job, "probe_machine", lambda _: machine)
    monkeypatch.delenv("EXTSMITH_CPU_ONLY")
    return lambda *words, status=0: in_process(capsys, *words, "--python", target.folder, status=status)


@pytest.fixture
def choose(run):
    """What a dry run would take: the publisher's name, or None for a build. Then the notes and warnings."""

    def dry_run(*words):
        report = run("install", "--dry-run", *words)
        return report["packages"][0]["publisher"], " ".join(report["notes"] + report["warnings"])

    return dry_run


@pytest.fixture
def release(index, tmp_path):
    def add(name, version="1.0"):
        project = source_project(tmp_path / name, name, module("_C", IN_EVERY_TORCH))
        return index.add_source(project, name, version)

    return add


@pytest.fixture
def private_index(index, monkeypatch):
    """Gives the index another host name than the makers' indexes have here."""
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("127.0.0.1", "localhost"))
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


def name_in(row):
    return LAYOUTS[row][0].rpartition("/")[2].partition("-")[0]


def test_every_shipped_row_has_a_layout_here():
    assert {row.name for row in shipped_publishers()} == LAYOUTS.keys()


@pytest.mark.parametrize("row", LAYOUTS)
def test_the_wheel_is_found_in_each_layout(row, web, run, release, libraries):
    path, page = LAYOUTS[row]
    release(name_in(row))
    url = web.add_wheel(path, libraries["stable" if "andhigher" in path else "good"], page)

    package = run("install", "--dry-run", "--publishers", row, name_in(row))["packages"][0]

    assert (package["publisher"], unquote(package["prebuilt"])) == (row, url)


def arrange(outcome, row, web, libraries):
    path, page = LAYOUTS[row]
    start = "raise RuntimeError('broken')" if outcome == "fails its import" else "ORIGIN = 'wheel'"
    kind = "stale" if outcome == "misfit" else "stable" if "andhigher" in path else "good"
    web.add_wheel(path, libraries[kind], page, start)
    web.status = outcome if isinstance(outcome, int) else None
    if outcome == "dead":
        web.close()


REASONS = {"misfit": "lacks 1 symbol", 404: "", 503: "503 Service", "dead": "Connection refused"}


@pytest.mark.parametrize(("row", "outcome"), list(zip(ONE_OF_EACH_KIND, REASONS, strict=True)))
def test_a_failing_publisher_ends_in_a_working_build(row, outcome, web, run, release, libraries, target):
    release(name_in(row))
    arrange(outcome, row, web, libraries)

    report = run("install", "--publishers", row, name_in(row))

    assert report["packages"][0]["prebuilt"] is None and REASONS[outcome] in " ".join(report["notes"])
    assert target.evaluate(ORIGIN) == "source"


@pytest.mark.real
@pytest.mark.parametrize("outcome", ["fits", "fails its import", *REASONS])
@pytest.mark.parametrize("row", LAYOUTS)
def test_each_layout_ends_in_a_working_install(row, outcome, web, run, release, libraries, target):
    release(name_in(row))
    arrange(outcome, row, web, libraries)
    run("install", "--publishers", row, name_in(row))
    assert target.evaluate(ORIGIN) == ("wheel" if outcome == "fits" else "source")


def test_a_third_party_is_only_suggested_until_the_user_opts_in(web, choose, release, libraries):
    release("flash_attn")
    for label in ("cu.12.8.torch.2.7", "cpu.torch.2.8", "cu.13.0.torch.2.8", "cu.12.8.torch.2.8"):
        web.add_wheel(f"files/flash_attn-1.0+{label}-{TAG}", libraries["good"], ASTRAL_PAGE)

    taken, notes = choose("flash-attn")
    assert taken is None and "--publishers astral,miropsota,mjun0812" in notes
    assert all(path.startswith("/github.com/Dao-AILab/") for path, _ in web.requests)

    assert choose("flash-attn", "--publishers", "astral")[0] == "astral"
    assert [path for path, _ in web.requests if "/files/" in path] == [
        f"/files/flash_attn-1.0+cu.12.8.torch.2.8-{TAG}"
    ]

    web.add_wheel(FLASH, libraries["good"])
    assert choose("flash-attn", "--publishers", "all")[0] == "flash-attn"


def test_no_request_is_made_where_a_wheel_could_not_be_taken(web, choose, release, libraries, tmp_path):
    source = release("flash_attn")
    release("unlisted")
    web.add_wheel(FLASH, libraries["good"])
    digest = (source.parent / "index.html").read_text().partition("sha256=")[2][:64]
    write_files(tmp_path, {"hashed.txt": f"flash-attn==1.0 --hash=sha256:{digest}"})

    for words in (
        ["unlisted"],
        ["flash-attn", "--publishers", "none"],
        ["flash-attn", "--rebuild"],
        ["flash-attn", "--offline"],
        ["flash-attn", "--no-index", "-f", source.parent],
        ["flash-attn", "--lock", tmp_path / "lock"],
        ["-r", tmp_path / "hashed.txt"],
    ):
        assert choose(*words)[0] is None and not web.requests, words


def test_a_wheel_is_not_downloaded_if_it_may_lack_an_option(web, choose, release, libraries, monkeypatch):
    release("gsplat")
    web.add_wheel(LAYOUTS["gsplat"][0], libraries["good"], LAYOUTS["gsplat"][1])
    monkeypatch.setenv("SAMPLE_FEATURE", "1")

    taken, notes = choose("gsplat")

    assert taken is None and "may lack SAMPLE_FEATURE=1" in notes and len(web.requests) == 1


@pytest.mark.usefixtures("private_index")
def test_a_private_index_may_hold_a_fork(web, choose, release, libraries, monkeypatch):
    release("flash_attn")
    web.add_wheel(FLASH, libraries["good"])
    monkeypatch.delenv("EXTSMITH_PUBLISHERS")

    taken, notes = choose("flash-attn")
    assert taken is None and not web.requests and "--publishers makers flash-attn" in notes

    monkeypatch.setattr(publishers.Publishers, "_is_public", lambda self, url: True)
    assert choose("flash-attn")[0] == "flash-attn"

    release("flash_attn", "1.0+company")
    assert choose("flash-attn", "--publishers", "all")[0] is None


def test_the_version_is_the_one_that_pip_would_take(web, choose, release, libraries):
    release("flash_attn")
    release("flash_attn", "2.0")
    web.add_wheel(FLASH, libraries["good"])

    taken, notes = choose("flash-attn")
    assert taken is None and "flash-attn==1.0" in notes
    assert choose("flash-attn==1.0")[0] == "flash-attn"

    web.add_wheel(FLASH.replace("1.0", "2.0", 2), libraries["good"], holds="1.0")
    taken, notes = choose("flash-attn")
    assert taken is None and "it holds flash_attn 1.0" in notes


@pytest.mark.parametrize(("kind", "expected"), [("stable", "mjun0812"), ("good", None)])
def test_only_a_stable_abi_wheel_serves_a_later_torch(kind, expected, web, choose, release, libraries):
    release("flash_attn_3")
    path, page = LAYOUTS["mjun0812"]
    web.add_wheel(path.replace("torch2.8", "torch2.7"), libraries[kind], page)
    assert choose("flash-attn-3", "--publishers", "all")[0] == expected


def test_a_publisher_follows_an_index_with_only_old_wheels(web, choose, libraries):
    web.add_wheel(f"old/pytorch3d-0.3+pt17cu102-{TAG}", libraries["stale"])
    web.add_wheel(LAYOUTS["pytorch3d"][0], libraries["good"], LAYOUTS["pytorch3d"][1])
    assert choose("pytorch3d", "-f", web.folder / "old")[0] == "pytorch3d"


def test_a_template_takes_its_version_from_a_pin(web, run, choose, libraries):
    web.add_wheel(LAYOUTS["nunchaku"][0], libraries["good"])
    assert choose("nunchaku==1.0")[0] == "nunchaku"  # though the notes do not list this release
    assert run("wheels", "nunchaku==1.0")["packages"][0]["wheels"][0]["version"] == "1.0"


def test_a_compiled_wheel_beats_the_indexs_pure_one(web, choose, index, libraries):
    index.add_pure_wheel("gsplat")
    web.add_wheel(LAYOUTS["gsplat"][0], libraries["good"], LAYOUTS["gsplat"][1])
    assert choose("gsplat")[0] == "gsplat"


def test_a_project_that_the_index_lacks_is_installed_recorded_and_repaired(
    web, run, index, libraries, target
):
    index.add_pure_wheel("app", requires=["fairseq"])
    assert "no package named" in run("install", "fairseq", status=2)["causes"][0]["summary"]
    url = web.add_wheel(LAYOUTS["miropsota"][0], libraries["good"], LAYOUTS["miropsota"][1])

    run("install", "app", "--publishers", "miropsota")

    record = json.loads((target.site / "fairseq-1.0.dist-info/extsmith-install.json").read_text())
    assert (record["publisher"], unquote(record["prebuilt"])) == ("miropsota", url)
    shutil.copy(libraries["stale"], target.site / f"sample/_C{SUFFIX}")  # as a torch upgrade leaves it
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("EXTSMITH_PUBLISHERS")
        assert run("install", "--repair")["packages"][0]["publisher"] == "miropsota"
    assert target.evaluate(ORIGIN) == "wheel"


def row_text(name, url, kind="links", packages=("sample",)):
    return f'[[publisher]]\nname = "{name}"\npackages = {list(packages)}\nkind = "{kind}"\nurls = ["{url}"]\n'


@pytest.mark.usefixtures("private_index")
def test_a_strangers_pyproject_cannot_add_publishers(web, choose, release, libraries, tmp_path, monkeypatch):
    release("flash_attn")
    web.add_wheel(f"files/flash_attn-1.0-{TAG}", libraries["good"], "ours/index.html")
    files = {
        "pyproject.toml": '[tool.extsmith]\npublishers = ["all"]\nnotes = "notes.toml"',
        "notes.toml": row_text("flash-attn", web.url + "ours/", packages=["Flash_Attn"]),
    }
    monkeypatch.chdir(write_files(tmp_path / "clone", files))
    monkeypatch.delenv("EXTSMITH_PUBLISHERS")

    taken, notes = choose("flash-attn")
    assert taken is None and not web.requests and "add --publishers all" in notes and "with --notes" in notes

    assert choose("flash-attn", "--notes", "notes.toml")[0] == "flash-attn"
    write_files(tmp_path / "clone", {"pyproject.toml": '[tool.extsmith]\npublishers = "none"'})
    assert choose("flash-attn", "--notes", "notes.toml")[0] is None


def test_no_credential_of_pips_reaches_a_publisher(
    web, run, release, index, libraries, tmp_path, monkeypatch
):
    release("sample")
    web.add_wheel(f"files/sample-1.0-{TAG}", libraries["good"], "ours/index.html")
    web.redirects["/moved"] = web.url + "ours/"
    write_files(
        tmp_path,
        {
            "netrc": "machine 127.0.0.1 login me password secret",
            "notes.toml": row_text("ours", web.url + "moved"),
        },
    )
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    on_the_same_host = web.url.replace("://", "://me:secret@") + "simple"

    report = run(
        "install",
        "--dry-run",
        "sample",
        "--notes",
        tmp_path / "notes.toml",
        "--extra-index-url",
        on_the_same_host,
    )

    assert report["packages"][0]["publisher"] == "ours"
    assert {path.split("/")[1] for path, authorization in web.requests if authorization} == {"simple"}


def test_a_silent_host_is_asked_once(run, release, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        write_files(tmp_path, {"notes.toml": row_text("ours", url, "index", ["one", "two"])})
        release("one"), release("two")

        report = run("install", "--dry-run", "one", "two", "--notes", tmp_path / "notes.toml")

        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
    assert [package["prebuilt"] for package in report["packages"]] == [None, None]
    assert "cannot ask 127.0.0.1" in report["notes"][0]


def test_an_unknown_publisher_is_refused(run, release):
    release("sample")
    cause = run("install", "sample", "--publishers", "astrall", status=2)["causes"][0]
    assert "'astrall'" in cause["summary"] and "astral," in cause["fixes"][0]["summary"]


def test_wheels_lists_this_torch_and_others(web, run, index, release, libraries, target, capsys):
    release("flash_attn"), release("mamba_ssm"), index.add_pure_wheel("gsplat")
    web.add_wheel(FLASH, libraries["good"])
    web.add_wheel(LAYOUTS["mamba-ssm"][0].replace("torch2.8", "torch2.10"), libraries["good"])
    before = target.contents

    report = run("wheels", "flash-attn", "mamba-ssm", "gsplat")

    validated(json.dumps(report), "wheels")
    flash, mamba, gsplat = (package["wheels"] for package in report["packages"])
    assert [(wheel["publisher"], wheel["torch"]) for wheel in flash] == [("flash-attn", None)]
    assert [wheel["torch"] for wheel in mamba] == ["2.10.0+cu128"] and not gsplat
    assert mamba[0]["commands"][0].endswith(
        "torch==2.10.0+cu128 --index-url https://download.pytorch.org/whl/cu128"
    )
    assert main(["wheels", "mamba-ssm"]) == 0
    assert "mamba-ssm: no wheel found for torch 2.8.0+cu128" in capsys.readouterr().out
    assert target.contents == before


def test_the_command_that_wheels_prints_takes_that_wheel(web, run, libraries, tmp_path):
    web.add_wheel(f"files/sample-1.0+cu128torch2.8-{TAG}", libraries["good"], "ours/index.html")
    web.add_wheel(f"house/other-1.0+cu128torch2.8-{TAG}", libraries["good"])
    notes = write_files(tmp_path, {"my notes.toml": row_text("ours", web.url + "ours/")}) / "my notes.toml"

    report = run("wheels", "sample", "other", "--notes", notes, "-f", web.folder / "house")

    for package in report["packages"]:
        [wheel] = package["wheels"]
        [taken] = run(*shlex.split(wheel["commands"][0])[1:], "--dry-run")["packages"]
        assert taken["prebuilt"] == wheel["url"]


def test_wheels_means_the_extension_and_not_pypis_namesake(web, run, index, libraries):
    index.add_pure_wheel("nunchaku", "0.16.1")
    version = repository_of(included_notes(), "nunchaku").releases[0][0]
    web.add_wheel(LAYOUTS["nunchaku"][0].replace("1.0", version), libraries["good"])

    nunchaku, only_in_a_repository = run("wheels", "nunchaku", "sam-2")["packages"]

    assert [wheel["version"] for wheel in nunchaku["wheels"]] == [version] and not nunchaku["version"]
    assert not only_in_a_repository["wheels"]


def test_wheels_does_not_promise_a_wheel_that_names_no_torch(web, run, libraries, capsys):
    web.add_wheel(f"house/sample-1.0-{TAG}", libraries["stale"])
    assert main(["wheels", "sample", "-f", str(web.folder / "house")]) == 0
    assert "sample: a wheel of 1.0 that may fit torch" in capsys.readouterr().out


def test_repair_reads_the_notes_of_the_first_install(web, run, libraries, target, tmp_path, monkeypatch):
    web.add_wheel(f"files/sample-1.0-{TAG}", libraries["good"], "ours/index.html")
    with monkeypatch.context() as patch:
        patch.chdir(write_files(tmp_path / "first", {"notes.toml": row_text("ours", web.url + "ours/")}))
        run("install", "sample", "--notes", "notes.toml")
    shutil.copy(libraries["stale"], target.site / f"sample/_C{SUFFIX}")

    assert run("install", "--repair")["packages"][0]["publisher"] == "ours"
