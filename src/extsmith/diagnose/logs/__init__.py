"""Why did this build or import fail?"""

from extsmith.diagnose.logs.ranking import diagnose

__all__ = ["diagnose"]
