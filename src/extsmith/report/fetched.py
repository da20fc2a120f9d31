"""The result of `fetch`."""

from __future__ import annotations

from extsmith.model.fetch_result import FetchResult
from extsmith.report.console import show_json, show_result
from extsmith.report.documents import common_keys, toolchain_document


def show_fetched(fetched: FetchResult, *, as_json: bool) -> None:
    if as_json:
        toolchains = list(map(toolchain_document, fetched.toolchains))
        own = {key: value for key, value in vars(fetched).items() if key != "machine"}
        show_json({**common_keys(fetched.machine), **own, "toolchains": toolchains})
        return
    rows = [
        ("sources", ", ".join(fetched.sources)),
        ("wheels", ", ".join(fetched.wheels)),
        *(
            ("tools", text)
            for text in dict.fromkeys(toolchain.with_downloads for toolchain in fetched.toolchains)
        ),
    ]
    heading = (
        f"would fetch into {fetched.cache}" if fetched.dry_run else f"ready for --offline, in {fetched.cache}"
    )
    show_result("\n".join([heading, *(f"  {label:<9}{text}" for label, text in rows if text)]))
