"""The result of `fetch`."""

from __future__ import annotations

from extsmith.model.fetched import Fetched
from extsmith.report.builds import toolchain_document, with_downloads
from extsmith.report.console import show_json, show_result


def show_fetched(fetched: Fetched, *, as_json: bool) -> None:
    if as_json:
        toolchains = list(map(toolchain_document, fetched.toolchains))
        show_json({"causes": [], **vars(fetched), "toolchains": toolchains})
        return
    rows = [
        ("sources", ", ".join(fetched.sources)),
        ("wheels", ", ".join(fetched.wheels)),
        *(("tools", text) for text in dict.fromkeys(map(with_downloads, fetched.toolchains))),
    ]
    heading = (
        f"would fetch into {fetched.cache}" if fetched.dry_run else f"ready for --offline, in {fetched.cache}"
    )
    show_result("\n".join([heading, *(f"  {label:<9}{text}" for label, text in rows if text)]))
