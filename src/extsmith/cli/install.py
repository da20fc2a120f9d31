from argparse import ArgumentParser, Namespace

from extsmith.cli.options import add_source_options, add_target_options, add_toolchain_options, repeatable

USAGE = "[OPTIONS] SPEC..."
EXAMPLES = """
  extsmith install torch-scatter
  extsmith install --arch 8.6,9.0 -r requirements.txt    # on a machine with no GPU
  extsmith install --fit ./old-project                   # the last commit that fits
  extsmith install --repair                              # after changing torch
"""


def add_arguments(parser: ArgumentParser) -> None:
    sources = add_source_options(parser)
    sources.add_argument("-e", "--editable", **repeatable("DIR"), help="install a folder in editable mode")
    sources.add_argument(
        "--repair",
        action="store_true",
        help="rebuild the installed extensions that no longer work, or those named",
    )
    add_target_options(parser)
    add_toolchain_options(parser)


def run(arguments: Namespace) -> int:
    from extsmith.cli.request import make_request, with_locked_specs
    from extsmith.pipeline.install import run_build
    from extsmith.report.builds import show_batch, show_build_result
    from extsmith.system.settings import load_settings

    settings = load_settings(vars(arguments))
    request = make_request(arguments, editables=arguments.editable)
    if arguments.repair:
        from extsmith.commands.repair import repair

        return show_batch(repair(request, settings), as_json=settings.json)
    request = with_locked_specs(request, settings, "install")
    if arguments.editable:
        from extsmith.commands.setup.editable import install_with_patches

        outcome = install_with_patches(request, settings)
    else:
        outcome = run_build(request, settings)
    show_build_result(outcome, as_json=settings.json)
    return 0
