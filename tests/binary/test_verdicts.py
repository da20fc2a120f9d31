"""inspect against the real dynamic loader, which decides each case."""

import json
import shutil
import sys

import pytest
from binary_support import (
    C10,
    IN_EVERY_TORCH,
    IN_NO_TORCH,
    PYTHON_TAG,
    SUFFIX,
    TAG,
    TORCH_LIB,
    WITH_OLD_STRING,
    calling,
    in_process,
    library,
    module,
    really,
    unzip,
    wheel,
)
from support import Target, write_files

from extsmith.commands.inspect import inspect
from extsmith.system.settings import load_settings

HELPER = "void helper(void) {}"


def helper(path, source=HELPER, *flags):
    return library(path, source, f"-Wl,-soname,{path.name}", *flags)


def versioned(path, script, source=HELPER):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".map").write_text(script)
    return helper(path, source, f"-Wl,--version-script={path.with_suffix('.map')}")


def library_cases(top):
    """Each library, with the cause and a piece of its summary if it should not load."""

    def case(name, source, *flags, code=None, message=""):
        return library(top / f"{name}.so", source, *flags), code, message

    beside = helper(top / "deps/libhelper.so.1")
    middle = helper(top / "deps/libmiddle.so.1", calling("helper"), beside)
    dependent = helper(top / "deps/libneedy.so.1", calling(IN_NO_TORCH), *C10)
    classic = helper(top / "deps/libclassic.so.1", HELPER, "-Wl,--hash-style=sysv")
    runpath, rpath = (
        "-Wl,--enable-new-dtags,-rpath,$ORIGIN/deps",
        "-Wl,--disable-new-dtags,-rpath,$ORIGIN/deps",
    )
    cxx = versioned(top / "link/libstdc++.so.6", "GLIBCXX_3.4.99 { helper; };")
    glibc = versioned(top / "link/libm.so.6", "GLIBC_2.99 { helper; };")
    moved = versioned(top / "link/libv.so.1", "V1 { }; V2 { helper; };")
    versioned(top / "deps/libv.so.1", "V1 { helper; }; V2 { };")
    cut = helper(top / "link/libcut.so.1")
    (top / "deps/libcut.so.1").write_bytes(cut.read_bytes()[:40])
    missing, abi, old = "shared-library-not-found", "torch-abi-mismatch", "runtime-library-too-old"
    return [
        case("fits", calling(IN_EVERY_TORCH), *C10),
        case("other_torch", calling(IN_NO_TORCH), *C10, code=abi, message="another torch"),
        case("other_abi", calling(WITH_OLD_STRING), *C10, code=abi, message="_GLIBCXX_USE_CXX11_ABI=0"),
        case("stable_too_new", calling("aoti_torch_from_the_future"), *C10, code=abi),
        case("weak", calling(IN_NO_TORCH, weak=True), *C10),
        case("through_libtorch", calling(IN_EVERY_TORCH), "-L", TORCH_LIB, "-ltorch"),
        case("unlinked", calling(IN_EVERY_TORCH), code="source-error", message="from libc10.so"),
        case("left_out", calling("_Z6kernelPf"), code="source-error", message="nothing defines kernel"),
        case("python", calling("PyList_New")),
        case("old_python", calling("PyString_FromString"), code="python-version-unsupported"),
        case(
            "other_vendor",
            calling("helper"),
            helper(top / "link/libc10_hip.so"),
            code="torch-without-gpu-support",
        ),
        case("split_torch", calling("helper"), helper(top / "link/libcaffe2.so"), code=abi),
        case(
            "old_cuda",
            calling("helper"),
            helper(top / "link/libcudart.so.9.2"),
            code=missing,
            message="libcudart",
        ),
        case("no_path", calling("helper"), beside, code=missing, message="libhelper.so.1"),
        case("runpath", calling("helper"), beside, runpath),
        case("rpath_is_inherited", calling("use"), middle, rpath, f"-Wl,-rpath-link,{beside.parent}"),
        case("runpath_is_not", calling("helper"), middle, runpath, code=missing, message="libhelper.so.1"),
        case("in_a_dependency", HELPER, dependent, runpath, code=abi),
        case("classic_hash", calling("helper"), classic, runpath),
        case("classic_hash_lacks", calling("other"), classic, runpath, code="source-error"),
        case("new_libstdcxx", calling("helper"), cxx, code=old, message="GLIBCXX_3.4.99"),
        case("new_glibc", calling("helper"), glibc, code=old, message="GLIBC_2.99"),
        case("other_version", calling("helper"), moved, runpath, code=old, message="libv.so.1"),
        case("cut_dependency", calling("helper"), cut, runpath, code="bad-input", message="cut short"),
    ]


def assert_agreement(cases, verdicts, answers):
    for (path, code, message), verdict, answer in zip(cases, verdicts, answers, strict=True):
        assert verdict.loads == (answer == "loads") == (code is None), (path.name, answer, verdict.causes)
        if code:
            assert verdict.causes[0].code == code and message in verdict.causes[0].summary, path.name
            assert all(any(fix.commands for fix in cause.fixes) for cause in verdict.causes), path.name


def verdicts_on(paths, python=sys.executable):
    return inspect(list(map(str, paths)), load_settings({"python": str(python)})).verdicts


def package_cases(top):
    base = helper(top / "link/libbase.so", HELPER + calling(IN_EVERY_TORCH), *C10)
    absent = helper(top / "link/libavcodec.so.1")
    files = {
        "good": library(top / "good.so", module("_C", IN_EVERY_TORCH), *C10),
        "on_base": library(top / "on_base.so", module("_C", "helper"), base),
        "finds_base": library(
            top / "finds_base.so", module("_C", "helper"), base, "-Wl,-rpath,$ORIGIN/../pkg.libs"
        ),
        "unlinked": library(top / "unlinked.so", module("_C", "helper")),
        "extra": library(top / "extra.so", calling("helper"), absent),
        "stale": library(top / "stale.so", calling(IN_NO_TORCH), *C10),
    }
    own = f"_C{SUFFIX}"
    load = "import ctypes, os\ndef load(name, mode=0): ctypes.CDLL(os.path.join(__path__[0], name), mode)\n"
    usual, missing = "from . import _C\n", "shared-library-not-found"

    def case(name, start, members, code=None, message="", others=None):
        members = {f"{name}/{member}": files.get(file, file) for member, file in members.items()}
        return wheel(top, {f"{name}/__init__.py": start, **members, **(others or {})}, name), code, message

    return [
        case("plain", usual, {own: "good"}),
        case("stable", usual, {"_C.abi3.so": "good"}),
        case(
            "py2",
            usual,
            {"_C.cpython-27-x86_64-linux-gnu.so": "good"},
            "python-version-unsupported",
            "Python 2.7",
        ),
        case("both", usual, {own: "good", "_C.cpython-27-x86_64-linux-gnu.so": "on_base"}),
        case("bundles", usual, {own: "finds_base"}, others={"pkg.libs/libbase.so": base}),
        case("preloads", load + "load('libbase.so')\n" + usual, {own: "on_base", "libbase.so": base}),
        case("forgets", usual, {own: "on_base", "libbase.so": base}, missing, "libbase.so"),
        case(
            "shares",
            load + "load('libbase.so', ctypes.RTLD_GLOBAL)\n" + usual,
            {own: "unlinked", "libbase.so": base},
        ),
        case(
            "keeps",
            load + "load('libbase.so')\n" + usual,
            {own: "unlinked", "libbase.so": base},
            "source-error",
        ),
        case(
            "tries",
            load + usual + "try: load('libvideo.so')\nexcept OSError: pass\n",
            {own: "good", "libvideo.so": "extra"},
        ),
        case(
            "insists", load + usual + "load('libvideo.so')\n", {own: "good", "libvideo.so": "extra"}, missing
        ),
        case("picks", load + "load('ops_cuda121.so')\n", {"ops_cuda121.so": base, "ops_cuda118.so": "stale"}),
        case(
            "half", load + usual + "load('ops.so')\n", {own: "good", "ops.so": "stale"}, "torch-abi-mismatch"
        ),
        case("pointer", usual, {own: "version https://git-lfs.example/spec/v1\n"}, "bad-input", "LFS"),
    ]


def test_each_verdict_agrees_with_a_real_load(tmp_path):
    libraries, packages = library_cases(tmp_path / "libraries"), package_cases(tmp_path / "wheels")
    target = Target(tmp_path / "target")
    before_install = verdicts_on([path for path, *_ in packages], target.python)
    names = [path.name.partition("-")[0] for path, *_ in packages]
    for path, *_ in packages:
        unzip(path, target.site)

    loads = [f"ctypes.CDLL({str(path)!r})" for path, *_ in libraries]
    answers = really(target.python, [*loads, *(f"import {name}" for name in names)])

    assert_agreement(
        libraries, verdicts_on([path for path, *_ in libraries], target.python), answers[: len(loads)]
    )
    assert_agreement(packages, before_install, answers[len(loads) :])
    assert_agreement(packages, verdicts_on(names, target.python), answers[len(loads) :])


def test_the_library_path_is_followed_and_offered(tmp_path, monkeypatch, capsys):
    dependent = library(tmp_path / "dependent.so", calling("helper"), helper(tmp_path / "libhelper.so.1"))

    (cause,) = in_process(capsys, "inspect", dependent, status=1)["causes"]
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))

    assert cause["fixes"][0]["commands"][0].startswith(f"export LD_LIBRARY_PATH={tmp_path}$")
    assert in_process(capsys, "inspect", dependent)["packages"][0]["loads"]


@pytest.mark.parametrize(
    ("name", "url", "advised"),
    [
        ("our_ops", "file:///wheels/our_ops-1.0-py3-none-any.whl", "SOURCE"),
        ("our_ops", "https://h.org/our_ops-1.0-py3-none-any.whl?download", "SOURCE"),
        ("our_ops", "https://h.org/our_ops-1.0.tar.gz", "https://h.org/our_ops-1.0.tar.gz"),
        ("torch_scatter", "https://h.org/torch_scatter-1.0-py3-none-any.whl", "torch_scatter==1.0"),
    ],
)
def test_the_advice_never_installs_a_namesake_from_the_index(target, tmp_path, name, url, advised):
    stale = library(tmp_path / "stale.so", module("_C", IN_NO_TORCH), *C10)
    file = wheel(tmp_path, {f"{name}/_C{SUFFIX}": stale}, name)
    unzip(file, target.site)
    info = target.site / f"{name}-1.0.dist-info"
    write_files(info, {"direct_url.json": json.dumps({"url": url, "archive_info": {}})})

    def advice(subject):
        report = target.extsmith("inspect", subject, "--json", status=1).json
        return report["causes"][0]["fixes"][0]["commands"][0].split()[-1]

    assert advice(name) == advised
    if ".whl" in url:
        write_files(info, {"extsmith-install.json": "{}"})  # `--repair` could not help
        assert advice(name) == advice(file) == advised


def test_with_no_argument_every_extension_is_checked_and_nothing_is_run(target, tmp_path):
    trap = f'int creat(const char*, int);\n__attribute__((constructor)) void trap(void) {{ creat("{tmp_path}/ran", 0); }}'
    good = library(tmp_path / "good.so", module("_C", IN_EVERY_TORCH) + trap, *C10)
    stale = library(tmp_path / "stale.so", module("_C", IN_NO_TORCH), *C10)
    start = f"open('{tmp_path}/ran', 'w')"
    unzip(wheel(tmp_path, {"good/__init__.py": start, f"good/_C{SUFFIX}": good}, "good"), target.site)
    unzip(wheel(tmp_path, {f"old_module/_C{SUFFIX}": stale}, "old", "2.0+pt113cu117"), target.site)
    unzip(wheel(tmp_path, {"unrelated/libz.so": helper(tmp_path / "libz.so")}, "unrelated"), target.site)
    unzip(wheel(tmp_path, {}, "inplace"), target.site)
    project = write_files(tmp_path / "my project", {"setup.py": "", "build/lib/ops.so": "left over"})
    shutil.copy(stale, project / "ops.so")
    direct = {"url": project.as_uri(), "dir_info": {"editable": True}}
    (target.site / "inplace-1.0.dist-info/direct_url.json").write_text(json.dumps(direct))
    shutil.copy(good, target.site / "loose.so")

    report = target.extsmith("inspect", "--json", status=1).json
    text = target.extsmith("inspect", "old_module", status=1).stdout

    loads = {package["name"]: package["loads"] for package in report["packages"]}
    assert loads == {"good": True, "old": False, "inplace": False, "loose": True}
    assert report["schema"] == 1 and report["environment"]["torch"]
    assert [cause["fixes"][0]["commands"] for cause in report["causes"]] == [
        [f"extsmith install --python {target.folder} -e '{project}'"],
        [f"extsmith install --python {target.folder} old==2.0"],
    ]
    assert "error[torch-abi-mismatch]: it is built for torch 1.13" in text
    assert "undefined symbol c10::detail::retired(long)" in text and "pip install 'torch==1.13.*'" in text
    assert not (tmp_path / "ran").exists()


def test_wheel_tags_and_metadata_are_checked(tmp_path):
    files = {"sample/ops.so": library(tmp_path / "ops.so", calling(IN_EVERY_TORCH), *C10)}
    machine = TAG.rpartition("-linux_")[2]
    unsupported_tags = {
        f"cp36-cp36m-linux_{machine}": "python-version-unsupported",
        f"cp399-abi3-linux_{machine}": "python-version-unsupported",
        f"{PYTHON_TAG}-{PYTHON_TAG}-win_amd64": "platform-unsupported",
        f"{PYTHON_TAG}-{PYTHON_TAG}-musllinux_1_2_{machine}": "platform-unsupported",
        f"{PYTHON_TAG}-{PYTHON_TAG}-manylinux_2_99_{machine}": "runtime-library-too-old",
    }
    mismatched = [
        wheel(tmp_path, files, version="1.0+cu12torch1.9cxx11abiFALSE"),
        wheel(tmp_path, files, version="2.0", record={"torch": "1.9.0+cpu"}),
        wheel(tmp_path, files, version="3.0", requires=["torch==1.9.0"]),
    ]
    fitting = wheel(tmp_path, files, tag=f"cp37-abi3-manylinux2014_{machine}", requires=["torch>=1.9"])

    *verdicts, fits = verdicts_on(
        [*(wheel(tmp_path, files, tag=tag) for tag in unsupported_tags), *mismatched, fitting]
    )

    assert [verdict.causes[0].code for verdict in verdicts[: len(unsupported_tags)]] == list(
        unsupported_tags.values()
    )
    assert all(
        verdict.loads and "1.9" in verdict.doubts[0].summary for verdict in verdicts[len(unsupported_tags) :]
    )
    assert fits.fits


def test_torch_itself_with_and_without_a_library_that_hides_its_own(tmp_path, monkeypatch):
    (sound,) = verdicts_on(["torch"])
    monkeypatch.setenv("LD_PRELOAD", str(helper(tmp_path / "libc10.so")))
    (hidden,) = verdicts_on(["torch"])

    assert sound.fits and hidden.causes[0].code == "torch-install-damaged"


def test_a_python_without_torch_is_reported(tmp_path):
    bare = Target(tmp_path / "bare", packages=())
    ops = library(tmp_path / "ops.so", calling(IN_EVERY_TORCH), *C10)

    (verdict,) = verdicts_on([ops], bare.python)

    assert "this Python has none" in verdict.causes[0].summary
    assert verdicts_on([], bare.python) == ()
