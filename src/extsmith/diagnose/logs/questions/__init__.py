"""Symptoms that have several possible causes. A signature names its question with `ask`."""

from extsmith.diagnose.logs.questions import (
    archs,
    headers,
    linking,
    missing,
    modules,
    names,
    ranges,
    standards,
    unknown,
)
from extsmith.diagnose.logs.questions.answers import Question

QUESTIONS: dict[str, Question] = {
    "header": headers.missing_header,
    "name": names.missing_name,
    "library": linking.missing_library,
    "symbol": linking.undefined_symbol,
    "symbol-version": linking.missing_symbol_version,
    "module": modules.missing_module,
    "program": missing.missing_program,
    "file": missing.missing_file,
    "package": missing.missing_package,
    "standard": standards.standard_not_in_force,
    "standard-flag": standards.standard_flag_refused,
    "arch": archs.refused_arch,
    "torch-range": ranges.torch_out_of_range,
    "compile-error": unknown.compile_error,
}
