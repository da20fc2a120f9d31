from argparse import ArgumentParser, Namespace

from extsmith.cli.options import add_source_options, add_target_options, add_toolchain_options, listed

USAGE = "[OPTIONS] SPEC..."
EXAMPLES = """
  extsmith install torch-scatter
  extsmith install --arch 8.6,9.0 -r requirements.txt    # with no GPU at hand
  extsmith install --fit ./old-project                   # the last commit that fits
  extsmith install --repair                              # after changing torch
"""


def add_arguments(parser: ArgumentParser) -> None:
    sources = add_source_options(parser)
    sources.add_argument("-e", "--editable", **listed("DIR"), help="install a folder in place")
    sources.add_argument(
        "--repair",
        action="store_true",
        help="build again the installed extensions that no longer fit, or those named",
    )
    add_target_options(parser)
    add_toolchain_options(parser)


def run(arguments: Namespace) -> int:
    from extsmith.cli.request import request_of, with_something_named
    from extsmith.pipeline.install import run_build
    from extsmith.report.builds import show_outcome, show_series
    from extsmith.system.settings import load_settings

    settings, request = load_settings(vars(arguments)), request_of(arguments, editables=arguments.editable)
    if arguments.repair:
        from extsmith.commands.repair import repair

        return show_series(repair(request, settings), as_json=settings.json)
    show_outcome(
        run_build(with_something_named(request, settings, "install"), settings), as_json=settings.json
    )
    return 0
