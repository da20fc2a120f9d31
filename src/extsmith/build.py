"""Format 1 of the cache has launcher scripts that import `extsmith.build.notes.programs`.

Saved `env` output has those scripts on PATH, so that name must stay importable. Nothing else belongs here.
"""

import sys

from extsmith.pipeline import notes
from extsmith.pipeline.notes import programs

sys.modules[f"{__name__}.notes"] = notes
sys.modules[f"{__name__}.notes.programs"] = programs
