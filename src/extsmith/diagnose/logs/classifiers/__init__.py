"""Functions that find the cause of a symptom that has several. A signature selects one with `classifier`."""

from extsmith.diagnose.logs.classifiers import (
    archs,
    compile_errors,
    headers,
    linking,
    modules,
    names,
    not_found,
    overloads,
    standards,
    torch_range,
)
from extsmith.diagnose.logs.classifiers.base import Classifier

CLASSIFIERS: dict[str, Classifier] = {
    "header": headers.missing_header,
    "name": names.missing_name,
    "overload": overloads.changed_overload,
    "unbuilt-library": linking.unbuilt_library,
    "library": linking.missing_library,
    "symbol": linking.undefined_symbol,
    "own-symbol": linking.own_symbol,
    "symbol-version": linking.missing_symbol_version,
    "module": modules.missing_module,
    "package-name": modules.missing_name,
    "setuptools": modules.setuptools_too_old,
    "program": not_found.missing_program,
    "file": not_found.missing_file,
    "package": not_found.missing_package,
    "standard": standards.standard_too_low,
    "standard-flag": standards.standard_flag_refused,
    "arch": archs.refused_arch,
    "torch-range": torch_range.torch_out_of_range,
    "compile-error": compile_errors.compile_error,
}
