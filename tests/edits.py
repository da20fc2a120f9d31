"""Random edits to a project's headers and variables, and the value that a clean compile then gives."""

import os
import shutil
import subprocess

NAMES = ("a.h", "lib/b.h", "c.h", "optional.h")
INCLUDES = """
#include "a.h"
#include <lib/b.h>
#if __has_include(<optional.h>)
#include <optional.h>
#else
#define OPTIONAL 0
#endif
#define VALUE (A + 100 * B + 10000 * C + 1000000 * OPTIONAL)
"""


class Project:
    """Every header has a lasting copy at the end of the search path, so that any state compiles."""

    includes = INCLUDES

    def __init__(self, folder, outside, chance):
        self.folder, self.outside, self.chance = folder, outside, chance
        self.include_folders = [folder / "first", outside / "second", outside / "last"]
        self.places = [folder, folder / "first", outside / "second", outside / "by-variable"]
        self.variables, self.history, self._earlier = {}, [], []
        folder.mkdir(parents=True, exist_ok=True)
        for name in NAMES[:3]:
            self._write(outside / "last" / name)

    def _write(self, file):
        """Always of one size and with one time, so that only the content shows a change."""
        macro = file.stem.upper()
        text = f"#define {macro} {self.chance.randrange(10, 100)}\n" + '#include "c.h"\n' * (macro == "B")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        os.utime(file, (1e9, 1e9))

    def _files(self):
        return [place / name for place in self.places for name in (*NAMES, "lib/c.h")]

    def _present(self):
        return [file for file in self._files() if file.exists()]

    def edit(self):
        state = {file: file.read_text() for file in self._present()}, dict(self.variables)
        kind = self.chance.choice(["change", "add", "add", "remove", "rename", "revert", "variable"])
        if not self._present():
            kind = "add"
        self.history.append((kind, getattr(self, f"_{kind}")()))
        self._earlier.append(state)

    def _change(self):
        file = self.chance.choice([*self._present(), *(self.outside / "last" / name for name in NAMES[:3])])
        self._write(file)
        return file

    def _add(self):
        file = self.chance.choice(self._files())
        self._write(file)
        return file

    def _remove(self):
        file = self.chance.choice(self._present())
        file.unlink()
        return file

    def _rename(self):
        file = self.chance.choice(self._present())
        other = self.chance.choice([each for each in self._files() if each.name == file.name])
        other.parent.mkdir(parents=True, exist_ok=True)
        return file, shutil.move(file, other)

    def _revert(self):
        files, self.variables = self.chance.choice(self._earlier)
        for file in self._present():
            file.unlink()
        for file, text in files.items():
            file.write_text(text)
            os.utime(file, (1e9, 1e9))

    def _variable(self):
        self.variables = {} if self.variables else {"CPATH": str(self.places[-1])}
        return dict(self.variables)

    def clean_value(self):
        flags = [f"-I{folder}" for folder in self.include_folders]
        done = subprocess.run(
            ["gcc", "-E", "-P", *flags, "-"],
            input=f"{INCLUDES}VALUE",
            cwd=self.folder,
            env={**os.environ, **self.variables},
            capture_output=True,
            text=True,
            check=True,
        )
        return str(eval(done.stdout))
