"""Writes results into docs/performance.md, between `<!-- NAME -->` and `<!-- /NAME -->`.

Each suite on each back end has a part such as "cuda fixed totals", and one for each group, such as
"cuda fixed memory". The random suite has only its totals. A part whose markers are missing is
appended.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import chart
from suites import PEERS
from summary import Results, Row, format_ratio, get_back_end

_DOCS = Path(__file__).resolve().parents[1] / "docs"


def write_report(runs: list[Results], directory: Path = _DOCS) -> None:
    suites = _merge_runs(runs)
    path = directory / "performance.md"
    page = path.read_text("utf-8") if path.exists() else "# Performance\n"
    for results in suites:
        for name, text in _format_parts(results):
            page = _replace_part(page, f"{_format_title(results)} {name}", text)
    path.write_text(page, "utf-8")
    for name in {get_back_end(results.libraries) for results in suites}:
        back_end_suites = [results for results in suites if get_back_end(results.libraries) == name]
        chart.write_chart(back_end_suites, directory / f"performance-{name}.svg")


def _format_title(results: Results) -> str:
    return f"{get_back_end(results.libraries)} {results.selection.suite}"


def _merge_runs(runs: list[Results]) -> list[Results]:
    """One for each suite and back end. A later run of a case replaces the earlier."""
    suites: dict[str, Results] = {}
    for run in runs:
        merged = suites.setdefault(_format_title(run), run)
        seed_differs = run.is_against_eager and run.selection.seed != merged.selection.seed
        libraries_differ = any(merged.libraries.get(k, v) != v for k, v in run.libraries.items())
        if seed_differs or libraries_differ or run.selection.shrink != merged.selection.shrink:
            raise SystemExit(f"The runs of {run.selection.suite} differ in cases, GPU or versions.")
        merged.rows = list({row.name: row for row in merged.rows + run.rows}.values())
        merged.libraries |= run.libraries
        merged.peers += [peer for peer in run.peers if peer not in merged.peers]
    return list(suites.values())


def _replace_part(page: str, name: str, text: str) -> str:
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    part = f"{start}\n\n{text}\n\n{end}"
    page, found = re.subn(f"{start}.*?{end}", lambda _: part, page, flags=re.DOTALL)
    if not found and start in page:
        raise SystemExit(f"The page has {start} but no {end} after it.")
    return page if found else f"{page}\n{part}\n"


def _format_parts(results: Results) -> Iterator[tuple[str, str]]:
    yield (
        "totals",
        "\n".join(
            [results.describe_environment(), "", *(f"- {s}" for s in results.format_totals())]
        ),
    )
    if results.is_against_eager:
        return
    for group in dict.fromkeys(row.group for row in results.rows):
        yield group, _format_table(results, [row for row in results.rows if row.group == group])


def _format_table(results: Results, rows: list[Row]) -> str:
    peers = [peer for peer in results.columns if any(row.format_cell(peer) for row in rows)]
    titles = [PEERS[peer].title if peer in PEERS else "Target" for peer in peers]
    titles += results.ratio_titles
    lines = [["Microseconds per call", *titles], ["---", *["--:"] * len(titles)]]
    for row in rows:
        min_seconds = min(row.seconds.values(), default=0)
        cells = [
            f"**{row.format_cell(peer)}**"
            if row.seconds.get(peer) == min_seconds
            else row.format_cell(peer)
            for peer in peers
        ]
        name = row.name.replace("*", "·")
        lines.append([name, *cells, *map(format_ratio, results.compute_ratios(row))])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
