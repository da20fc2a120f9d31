"""The options that commands share."""

from __future__ import annotations

from argparse import ArgumentParser


def _switch(parser: ArgumentParser, *names: str, help: str) -> None:
    # None, not False, so that a variable or pyproject.toml can still turn it on.
    parser.add_argument(*names, action="store_true", default=None, help=help)


def add_output_options(parser: ArgumentParser) -> None:
    _switch(parser, "--json", help="print one JSON object")
    _switch(parser, "-v", "--verbose", help="show the tools' own output")
    _switch(parser, "-q", "--quiet", help="show no progress")


def add_toolchain_options(parser: ArgumentParser) -> None:
    parser.add_argument("--python", metavar="PATH", help="the interpreter or environment to build for")
    parser.add_argument(
        "--arch",
        metavar="LIST",
        help="GPU architectures, such as 8.6,9.0 or gfx90a (default: this machine's)",
    )
    _switch(parser, "--cpu-only", help="build no GPU code")
    parser.add_argument("-j", "--jobs", metavar="N", help="compilers at once (default: by cores and memory)")
    _switch(parser, "-y", "--yes", help="download tools without asking")
    _switch(parser, "--dry-run", help="say what would be done")
    _switch(parser, "--offline", help="use no network")
    _switch(parser, "--strict", help="stop if CC, CXX or CUDA_HOME names a tool that cannot work")
    _switch(parser, "--managed-tools", help="use only tools that extsmith downloads")
    _switch(parser, "--no-object-cache", help="do without ccache and sccache")
    parser.add_argument("--shared-cache", metavar="URL", help="a team's object cache, in Redis or S3")
    parser.add_argument("--workers", metavar="URL", help="an sccache-dist scheduler to send compiles to")
    parser.add_argument("--lock", metavar="FILE", help="record the exact tools and sources, or repeat them")
    parser.add_argument("--notes", metavar="FILE", help="your own project notes")
    _switch(parser, "--plain", help="compile with no shortcut")
    _switch(parser, "--audit", help="compile each file both ways, and fail if the code differs")
    add_output_options(parser)


def add_source_options(parser: ArgumentParser) -> None:
    def listed(*names: str, metavar: str, help: str) -> None:
        parser.add_argument(*names, action="append", default=[], metavar=metavar, help=help)

    parser.add_argument(
        "specs", nargs="*", metavar="SPEC", help="a name, folder, archive or git+URL, as for pip"
    )
    listed("-r", "--requirement", metavar="FILE", help="take the entries of a requirements file")
    listed("-c", "--constraint", metavar="FILE", help="limit versions, as in pip")
    listed("-C", "--config-settings", metavar="KEY=VALUE", help="pass a setting to the build backend")
    parser.add_argument("--no-deps", action="store_true", help="leave run-time dependencies out")
    _switch(parser, "--rebuild", help="build again, even if a wheel is cached")
    _switch(parser, "--no-mend", help="build the source exactly as it is")
    _switch(parser, "--fit", help="take the newest release or commit that fits this torch")
    listed("-i", "--index-url", metavar="URL", help="the package index, in place of pip's setting")
    listed("--extra-index-url", metavar="URL", help="another package index")
    listed("-f", "--find-links", metavar="PLACE", help="a folder or page of archives")
    parser.add_argument("--no-index", action="store_true", help="look only in --find-links")
    parser.add_argument("--pre", action="store_true", help="allow pre-releases")
