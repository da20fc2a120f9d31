import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from extsmith.cli.options import add_group, add_source_options, add_toolchain_options, repeatable

USAGE = "[OPTIONS] SPEC..."
EXAMPLES = """
  extsmith build torch-scatter --arch 8.6,9.0 -o wheels
  extsmith build . --python 3.11,3.12 --torch 2.4.1,2.8.0    # a matrix
"""


def add_arguments(parser: ArgumentParser) -> None:
    add_source_options(parser)
    target = add_group(parser, "what to build for", "arch", "cpu-only")
    target.add_argument(
        "--python", **repeatable("PATH"), help="an interpreter, environment or version; repeatable"
    )
    target.add_argument("--torch", **repeatable("VERSION"), help="a release, such as 2.4.1; repeatable")
    parser.add_argument(
        "-o", "--output", default="dist", metavar="DIR", help="where the wheels go (default: dist)"
    )
    parser.add_argument(
        "--write-index", action="store_true", help="make DIR a package index, as a matrix does"
    )
    add_toolchain_options(parser)


def _split(values: list[str]) -> list[str]:
    words = (word for value in values for word in ([value] if os.path.exists(value) else value.split(",")))
    return list(dict.fromkeys(word.strip() for word in words if word.strip()))


def run(arguments: Namespace) -> int:
    from extsmith.cli.request import make_request, with_locked_specs
    from extsmith.pipeline.install import run_build
    from extsmith.report.builds import show_batch, show_build_result
    from extsmith.system.settings import load_settings

    pythons, torches = _split(arguments.python), _split(arguments.torch)
    settings = load_settings(vars(arguments) | {"python": pythons[0] if pythons else None})
    output = Path(arguments.output).absolute()
    request = make_request(arguments, output=output)
    if arguments.write_index and not (request.specs or request.requirement_files or settings.lock or torches):
        from extsmith.commands.matrix import index_only

        return show_batch(index_only(output, settings), as_json=settings.json)
    request = with_locked_specs(request, settings, "build")
    if len(pythons) > 1 or torches or arguments.write_index:
        from extsmith.commands.matrix import build_matrix

        return show_batch(build_matrix(request, settings, pythons, torches), as_json=settings.json)
    show_build_result(run_build(request, settings), as_json=settings.json)
    return 0
