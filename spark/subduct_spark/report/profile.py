"""A trace's profile as findings and tables, for the terminal and for the page."""

from collections.abc import Iterator

from subduct_spark.model import formatting as fmt
from subduct_spark.model.profile import Group, Profile
from subduct_spark.report.tables import NO_COLOUR, Row, Table
from subduct_spark.report.verdicts import Finding
from subduct_spark.transforms.traces import FRAME_BYTES, MAX_KERNEL_SUBJECT_BYTES, REPLY_BYTES

_MAX_ROWS = 15


def profile_findings(profile: Profile) -> list[Finding]:
    size = f"{fmt.plural(profile.messages, 'message')} on {fmt.plural(profile.subjects, 'subject')}"
    if profile.mean_per_s:
        size += f", over {fmt.number(profile.duration_ns / 1e9)} s: {_rate(profile.mean_per_s)}"
    top = profile.busiest_subjects[0]
    skew = (
        f'The busiest subject, "{fmt.printable(top.name)}", has {fmt.percent(top.share)} of the '
        f"messages. The busiest {fmt.count(profile.subjects_for_90_percent)} carry 90%."
    )
    if profile.skew is not None:
        skew += f" That fits a Zipf skew of {profile.skew:.2f}, where 0 is even."
    sizes = (
        f"The median payload has {profile.p50_bytes:,} B, p99 {profile.p99_bytes:,} B and the "
        f"largest {profile.max_bytes:,} B. {fmt.percent(profile.header_share)} of the messages "
        f"have headers, and {fmt.percent(profile.reply_share)} a reply subject."
    )
    fits = Finding(
        f"Fits a frame: {fmt.percent(profile.frame_share)}",
        "That share of the messages could travel as datagrams, and so be routed in the kernel.",
        detail=f"It counts a reliable frame of {FRAME_BYTES:,} B, a subject of up to "
        f"{MAX_KERNEL_SUBJECT_BYTES} B, and {REPLY_BYTES} B for a reply subject. A replay "
        "shows whether the kernel pays for this traffic.",
    )
    found = [Finding("Volume", f"{size}."), Finding("Skew", skew), Finding("Sizes", sizes)]
    return [*found, *_bursts(profile), fits, *_flaws(profile)]


def _rate(per_s: float) -> str:
    return f"{fmt.scaled(per_s)} a second"


def _bursts(profile: Profile) -> Iterator[Finding]:
    if not profile.bursts:
        yield Finding("Bursts: no verdict", "The trace is too short to show any.")
    for burst in profile.bursts[:1]:
        yield Finding(
            "Bursts",
            f"The busiest {_window(burst.window_ns)} has {fmt.plural(burst.peak, 'message')}, "
            f"which is {fmt.times(burst.peak_to_mean)} the mean. Their number varies "
            f"{fmt.times(burst.dispersion)} as much as with random arrivals.",
            detail="Messages that the capture read together share a time, which adds to this.",
        )


def _flaws(profile: Profile) -> Iterator[Finding]:
    if profile.gaps:
        text = f"Messages may be missing in {fmt.plural(profile.gaps, 'place')}."
        yield Finding("The capture has gaps", text, outcome="worse")
    if profile.late:
        text = f"The times of {fmt.plural(profile.late, 'message')} may be late, and bursts false."
        yield Finding("The capture fell behind", text, outcome="worse")


def _window(window_ns: int) -> str:
    return f"{window_ns / 1e6:g} ms" if window_ns < 10**9 else f"{window_ns / 1e9:g} s"


def subject_tables(profile: Profile) -> list[Table]:
    tables = [_groups("The busiest subjects", "subject", profile.busiest_subjects)]
    for tokens, prefixes in profile.busiest_prefixes.items():
        title = f"The busiest prefixes of {fmt.plural(tokens, 'token')}"
        tables.append(_groups(title, "prefix", prefixes))
    return tables


def _groups(title: str, kind: str, groups: list[Group]) -> Table:
    headings = [kind, "messages", "share", "subjects", "mean\npayload, B", "fits a\nframe"]
    rows = [
        Row(
            NO_COLOUR,
            [
                *(fmt.printable(each.name), fmt.count(each.messages), fmt.percent(each.share)),
                fmt.count(each.subjects if kind == "prefix" else None),
                *(fmt.number(each.mean_payload_bytes), fmt.percent(each.frame_share)),
            ],
        )
        for each in groups[:_MAX_ROWS]
    ]
    return Table(title, "", headings, rows).compact()


def burst_tables(profile: Profile) -> list[Table]:
    headings = [
        "window",
        "most\nmessages",
        "as a rate,\nper second",
        "times\nthe mean",
        "dispersion",
    ]
    rows = [
        Row(
            NO_COLOUR,
            [
                *(_window(each.window_ns), fmt.count(each.peak)),
                fmt.scaled(each.peak * 1e9 / each.window_ns),
                *(fmt.times(each.peak_to_mean), fmt.number(each.dispersion)),
            ],
        )
        for each in profile.bursts
    ]
    note = (
        "Dispersion: the variance of a window's messages over their mean. It is about 1 for random "
        "arrivals, less for even ones, and more for bursts."
    )
    return [Table("Bursts", "", headings, rows, notes=[note])] if rows else []
