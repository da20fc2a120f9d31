"""Will this source build here, and with which torch would it?"""

from extsmith.diagnose.source.context import CheckContext
from extsmith.diagnose.source.mends import is_needed, with_mends
from extsmith.diagnose.source.problems import fitting_releases, problems_of, spans
from extsmith.diagnose.source.tools import refined

__all__ = ["CheckContext", "fitting_releases", "is_needed", "problems_of", "refined", "spans", "with_mends"]
