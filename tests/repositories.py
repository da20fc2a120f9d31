"""Small repositories with the shapes of real ones. Their C modules leave torch out, and build in a moment."""

from c_projects import SOURCE
from support import write_files

SETUP = """
from setuptools import Extension, find_packages, setup
{before}
setup({arguments}ext_modules=[Extension("{module}", ["module.c"], {options})])
"""


def extension(folder, module, value=1, *, name=..., before="", arguments="", options="", header=""):
    """The files of a project whose module has `answer()`. With `name=None`, setup.py states no name."""
    name = module.partition(".")[0] if name is ... else name
    arguments += f'name="{name}", version="1.0", ' if name else ""
    source = SOURCE.format(before=f"{header}\n#define VALUE {value}")
    files = {
        "setup.py": SETUP.format(before=before, arguments=arguments, module=module, options=options),
        "module.c": source.replace("PyInit_sample", f"PyInit_{module.rpartition('.')[2]}"),
    }
    return {f"{folder}/{file}": text for file, text in files.items()}


def repository(tmp_path, *parts, name="repo"):
    return write_files(tmp_path / name, {path: text for part in parts for path, text in part.items()})


def readme(*commands):
    return {"README.md": "# Install\n\n```sh\n" + "\n".join(commands) + "\n```\n"}


def answer(target, root, module):
    """As a script in the repository's root gets it."""
    return int(
        target.evaluate(
            f"import sys; sys.path.insert(0, {str(root)!r}); import {module} as m; print(m.answer())"
        )
    )


def without_egg_info(files):
    """A failed `install -e` leaves that folder behind, as pip does."""
    return {name: content for name, content in files.items() if ".egg-info" not in name}
