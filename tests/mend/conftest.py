from dataclasses import replace

import pytest
from support import write_files

from extsmith.mend.plan import plan_mends
from extsmith.mend.target import MendTarget

CURRENT = MendTarget(
    torch=(2, 13), cuda=(13, 0), python=(3, 12), numpy=(2, 2), cmake=(4, 0), setuptools=(82,)
)


@pytest.fixture
def mend(tmp_path_factory):
    """Mends the files, holds that a second run changes nothing, and returns the first run's result."""

    def mend(files, **versions):
        folder, target = tmp_path_factory.mktemp("source"), replace(CURRENT, **versions)
        write_files(folder, {name: text for name, text in files.items() if isinstance(text, str)})
        for name, content in files.items():
            if isinstance(content, bytes):
                (folder / name).write_bytes(content)
        mending = plan_mends(folder, target)
        mending.apply(folder)
        again = plan_mends(folder, target)
        assert not again.files and not again.changes
        mend.folder = folder
        return mending

    return mend
