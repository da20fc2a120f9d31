"""Will this source build here, and with which torch would it?"""

from extsmith.diagnose.source.problems import fitting_releases, problems_of, spans
from extsmith.diagnose.source.tools import refined

__all__ = ["fitting_releases", "problems_of", "refined", "spans"]
