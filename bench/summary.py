"""The results of a run, their totals, and how they print in a terminal."""

import json
import math
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from case import Selection
from suites import PEERS, SUITES, TREADLE_PEERS

SLOWDOWN_THRESHOLD = 1.5  # times PyTorch eager
_PROFILE_LINES = 8
_ERRORS_SHOWN = 12


@dataclass
class Row:
    name: str
    group: str
    target: float | None
    transferred_bytes: int | None
    is_excluded: bool
    tokens: int | None = None
    seconds: dict[str, float] = field(default_factory=dict)  # of peers whose results matched
    errors: dict[str, str] = field(default_factory=dict)
    reference: str = ""  # the peer that the others were checked against
    estimate: float | None = None
    profile: str = ""

    def find_fastest_peer(self, is_treadle: bool) -> str:
        """The fastest form of Treadle, or the fastest of the others; empty if there is none."""
        peers = [peer for peer in self.seconds if (peer in TREADLE_PEERS) == is_treadle]
        return min(peers, key=self.seconds.__getitem__, default="")

    def compute_ratio(self, peer: str, baseline: str) -> float | None:
        """A peer's time over that of another, or of the "target"."""
        baseline_seconds = self.target if baseline == "target" else self.seconds.get(baseline)
        return (
            self.seconds[peer] / baseline_seconds
            if peer in self.seconds and baseline_seconds
            else None
        )

    def compute_ratio_to_best(self) -> float | None:
        return self.compute_ratio(
            self.find_fastest_peer(is_treadle=True), self.find_fastest_peer(is_treadle=False)
        )

    def compute_ratio_to_target(self) -> float | None:
        return self.compute_ratio(self.find_fastest_peer(is_treadle=True), "target")

    def format_cell(self, peer: str) -> str:
        """A time in microseconds, unless it says otherwise."""
        seconds = self.target if peer == "target" else self.seconds.get(peer)
        if seconds is None:
            return "failed" if peer in self.errors else ""
        if self.transferred_bytes:
            return f"{self.transferred_bytes / seconds / 1e9:.1f} GB/s"
        if self.tokens:
            return f"{self.tokens / seconds:,.0f}/s"
        if seconds >= 0.1:
            return f"{seconds:.2f} s"
        return f"{1e6 * seconds:,.{1 if seconds < 1e-4 else 0}f}"


@dataclass
class Results:
    selection: Selection
    libraries: dict[str, dict[str, str]]
    peers: list[str]
    case_count: int
    rows: list[Row] = field(default_factory=list)

    def save(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(asdict(self), indent=1))
        partial.replace(path)

    @staticmethod
    def load(path: Path) -> "Results":
        fields = json.loads(path.read_text())
        selection, rows = Selection(**fields.pop("selection")), fields.pop("rows")
        return Results(selection, **fields, rows=[Row(**row) for row in rows])

    @property
    def is_against_eager(self) -> bool:
        return SUITES[self.selection.suite].is_against_eager

    @property
    def columns(self) -> list[str]:
        """The peers with Treadle first, then the target if the suite has any."""
        peers = [peer for peer in dict.fromkeys([*TREADLE_PEERS, *PEERS]) if peer in self.peers]
        return peers if self.is_against_eager else [*peers, "target"]

    def compute_ratios(self, row: Row) -> list[float | None]:
        """Treadle's time over another's, in the order of `ratio_titles`."""
        if self.is_against_eager:
            return [row.compute_ratio(peer, "torch") for peer in TREADLE_PEERS]
        return [row.compute_ratio_to_target(), row.compute_ratio_to_best()]

    @property
    def ratio_titles(self) -> list[str]:
        if self.is_against_eager:
            return ["Eager ÷ PyTorch", "Compiled ÷ PyTorch"]
        return ["÷ target", "÷ best peer"]

    def get_ranked_peer(self, row: Row) -> str:
        """The form of Treadle whose time ranks the row."""
        is_eager = self.is_against_eager and "treadle" in row.seconds
        return "treadle" if is_eager else row.find_fastest_peer(is_treadle=True)

    def sort_slowest_first(self) -> list[Row]:
        def get_sort_key(row: Row) -> tuple[bool, float]:
            ratio = next(filter(None, self.compute_ratios(row)), 0)
            counts = not row.is_excluded and (self.is_against_eager or row.target is not None)
            return counts, math.inf if row.errors.keys() & TREADLE_PEERS else ratio

        return sorted(self.rows, key=get_sort_key, reverse=True)

    def describe_environment(self) -> str:
        """The GPU, the driver, the versions and the seed."""
        parts = [
            " ".join(
                [name, info["version"], *([f"on {info['device']}"] if "device" in info else [])]
            )
            + (f" ({info['driver']})" if "driver" in info else "")
            for name, info in self.libraries.items()
        ]
        parts += [f"seed {self.selection.seed}"] * self.is_against_eager
        parts += ["shrunk sizes"] * self.selection.shrink
        parts += [f"only {len(self.rows)} of {self.case_count} cases"] * (
            len(self.rows) < self.case_count
        )
        return "; ".join(parts) + "."

    def format_totals(self) -> list[str]:
        counted = [row for row in self.rows if not row.is_excluded]
        lines = []
        limit = SLOWDOWN_THRESHOLD if self.is_against_eager else 1
        for i, title in enumerate(self.ratio_titles):
            if ratios := [ratio for row in counted if (ratio := self.compute_ratios(row)[i])]:
                lines.append(
                    f"Treadle {title[0].lower()}{title[1:]}: geometric mean "
                    f"{statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}, "
                    f"{sum(ratio > limit for ratio in ratios)} of {len(ratios)} above {limit}."
                )
        if failed := sum(bool(row.errors.keys() & TREADLE_PEERS) for row in self.rows):
            lines.append(f"Treadle failed or mismatched in {failed} of {len(self.rows)} cases.")
        if unchecked := sum(row.reference in TREADLE_PEERS for row in self.rows):
            lines.append(f"No peer checked Treadle's results in {unchecked} cases.")
        if errors := [
            abs(row.estimate / row.seconds["treadle"] - 1)
            for row in self.rows
            if row.estimate is not None and "treadle" in row.seconds
        ]:
            median = statistics.median(errors)
            lines.append(f"`estimate` is off by {median:.0%} in the median of {len(errors)} cases.")
        return lines


def get_back_end(libraries: dict[str, dict[str, str]]) -> str:
    return libraries.get("treadle", {}).get("back end", "")


def format_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}"


def _format_columns(ratios: list[str], cells: list[str], name: str) -> str:
    ratio_text = "".join(f" {item:>5}" for item in ratios)
    return f"{ratio_text}{''.join(f' {item:>8}' for item in cells)}  {name}"


def format_row(results: Results, row: Row) -> str:
    ratios = [format_ratio(ratio) for ratio in results.compute_ratios(row)]
    cells = [row.format_cell(peer).replace(" ", "") for peer in results.columns]
    return _format_columns(ratios, cells, row.name + " (excluded)" * row.is_excluded)


def format_summary(results: Results) -> str:
    """The totals come last, where they stay in view."""
    rows = results.sort_slowest_first()
    short = [peer.replace("treadle-", "tr-")[:8] for peer in results.columns]
    legend = f"us; the ratios are {' and '.join(results.ratio_titles)}"
    lines = [_format_columns(["", ""], short, legend)]
    lines += [format_row(results, row) for row in rows]
    for row in rows:
        if row.profile:
            lines += [f"{row.name}:", *(s[:100] for s in row.profile.splitlines()[:_PROFILE_LINES])]
    errors = [(peer, row.name, error) for row in rows for peer, error in row.errors.items()]
    errors.sort(key=lambda error: error[0] not in TREADLE_PEERS)
    lines += [f"{peer}, {name}: {error}"[:200] for peer, name, error in errors[:_ERRORS_SHOWN]]
    if len(errors) > _ERRORS_SHOWN:
        lines.append(f"{len(errors) - _ERRORS_SHOWN} more failures are in the JSON file.")
    return "\n".join([*lines, results.describe_environment(), *results.format_totals()])
