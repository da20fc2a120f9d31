"""Publishers' rows, and the names that publishers give their wheels."""

import pytest

import extsmith
from extsmith.binary.built_for import BuiltFor, parse_wheel_name
from extsmith.diagnose.binary.ranking import name_mismatch
from extsmith.knowledge.notes import parse_notes
from extsmith.knowledge.publishers import addresses, publishers_covering, shipped_publishers
from extsmith.model.environment import Environment, Python, Torch

NGC = Torch(
    version=(2, 8, 0), full_version="2.8.0a0+5228986c39.nv25.6", variant="cuda", cuda=(12, 9), cxx11_abi=True
)


def machine(torch, system="linux", processor="x86_64", python=(3, 12)):
    return Environment(system=system, processor=processor, python=Python(version=python), torch=torch)


def cuda_torch(version, cuda):
    return Torch(version=version, variant="cuda", cuda=cuda)


@pytest.mark.parametrize(
    ("label", "torch", "cuda"),
    [
        ("cu.12.8.torch.2.11", (2, 11), (12, 8)),
        ("cu12.8torch2.10.0", (2, 10, 0), (12, 8)),
        ("torch2120cu132", (2, 12, 0), (13, 2)),
        ("torch250cu124", (2, 5, 0), (12, 4)),
        ("torch210cu121", (2, 1, 0), (12, 1)),
        ("cu128torch210", (2, 10), (12, 8)),
        ("torch24cu121", (2, 4), (12, 1)),
        ("cu128.torch2.8.0", (2, 8, 0), (12, 8)),
    ],
)
def test_labels(label, torch, cuda):
    expected = BuiltFor(torch=torch, variant="cuda", cuda=cuda)
    assert parse_wheel_name(f"a-1.0+{label}-cp311-cp311-linux_x86_64.whl") == expected


@pytest.mark.parametrize(
    ("rest", "folder", "may_fit"),
    [
        ("+cu128torch2.7.0andhigher-cp312-cp312", "", True),
        ("+cu128torch2.9.0andhigher-cp310-abi3", "", False),
        ("+cu130torch2.7.0andhigher-cp310-abi3", "", False),
        ("+cu128torch2.7-cp310-abi3", "", True),
        ("+cu128torch2.7-cp312-cp312", "", False),
        ("+cu12torch25.06cxx11abiTRUE-cp312-cp312", "", True),
        ("+cu12torch25.08cxx11abiTRUE-cp312-cp312", "", False),
        ("-cp312-cp312", "cu121/torch2.4.0/", False),
        ("-cp312-cp312", "cu128/torch2.8/", True),
    ],
)
def test_which_names_may_fit(rest, folder, may_fit):
    name = f"a-1.0{rest}-linux_x86_64.whl"
    assert (name_mismatch(name, f"https://example.org/dist/{folder}{name}", NGC) is None) == may_fit


def test_an_ngc_image_has_its_own_address():
    row = next(row for row in shipped_publishers() if row.name == "mamba-ssm")
    (url,) = addresses(row, "mamba-ssm", machine(NGC), ["2.2.5"])
    assert url.endswith("/v2.2.5/mamba_ssm-2.2.5+cu12torch25.06cxx11abiTRUE-cp312-cp312-linux_x86_64.whl")


@pytest.mark.parametrize(
    ("package", "where", "expected"),
    [
        ("Flash_Attn", machine(cuda_torch((2, 13), (13, 0))), ["miropsota", "mjun0812"]),
        ("mamba-ssm", machine(cuda_torch((2, 8), (12, 8))), ["mamba-ssm", "astral"]),
        ("mamba-ssm", machine(cuda_torch((2, 8), (12, 8)), "windows", None), []),
        ("sageattention", machine(cuda_torch((2, 14), (13, 0)), "windows"), ["woct0rdho"]),
        ("xformers", machine(cuda_torch((2, 14), (13, 0))), ["xformers"]),
        ("xformers", machine(Torch(version=(2, 14), variant="cpu")), []),
        ("natten", Environment(), ["natten"]),
        ("numpy", Environment(), []),
    ],
)
def test_coverage(package, where, expected):
    assert [row.name for row in publishers_covering(package, where)] == expected


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("", "it has no urls"),
        ('urls = ["ftp://example.org/a.whl"]', "not an http or https address"),
        ('urls = ["https://example.org/{torhc}.whl"]', "no placeholder {torhc}"),
        ('urls = ["https://example.org/{torch.whl"]', "not closed"),
        ('urls = ["https://example.org/"]', "must end in .whl"),
        ('url = "https://example.org/a.whl"', "did you mean urls"),
    ],
)
def test_a_bad_row_is_refused(line, error):
    with pytest.raises(ValueError, match=f"^publisher: ours: .*{error}"):
        parse_notes(f'[[publisher]]\nname = "ours"\npackages = ["a"]\nkind = "template"\n{line}')


@pytest.mark.parametrize(
    ("module", "variable"),
    [
        ("flash_attn_2_cuda", "FLASH_ATTENTION_FORCE_BUILD"),
        ("selective_scan_cuda", "MAMBA_FORCE_BUILD"),
        ("other/_C", None),
    ],
)
def test_advice_to_rebuild_does_not_fetch_the_same_wheel(module, variable):
    log = f"ImportError: /env/site-packages/{module}.so: undefined symbol: _ZN3c104cuda9SetDeviceEi"
    fixes = extsmith.explain(log).causes[0].fixes
    *before, pip = next(fix.commands for fix in fixes if "from source" in fix.summary)
    assert pip.startswith("pip install") and before == [f"export {variable}=TRUE"] * bool(variable)
