"""Draws a trace's profile. Each function takes a Profile."""

from collections.abc import Iterator

from subduct_spark.model import formatting as fmt
from subduct_spark.model.profile import Profile
from subduct_spark.plots.drawing import Plot, plot_function
from subduct_spark.plots.panels import BLUE, Axis, Dot, Dots, Line, Lines, Mark

_MAX_SUBJECTS = 15
_MAX_NAME_LENGTH = 80


@plot_function
def busiest_subjects(profile: Profile) -> Iterator[Plot]:
    dots = [
        Dot(fmt.printable(each.name)[:_MAX_NAME_LENGTH], 100 * each.share, colour=BLUE)
        for each in profile.busiest_subjects[:_MAX_SUBJECTS]
    ]
    panel = Dots(Axis("Share of the messages", "linear", unit="%"), dots, reference=0)
    yield Plot("busiest subjects", "The busiest subjects", [panel])


@plot_function
def popularity(profile: Profile) -> Iterator[Plot]:
    """Zipf's law is a straight line here, whose slope is the skew."""
    marks = [
        Mark(rank, each.messages)
        for each in profile.popularity
        for rank in sorted({each.first_rank, each.last_rank})
    ]
    line = Line("subjects", {"color": BLUE, "marker": "."}, marks)
    panel = Lines(Axis("The subject's rank"), Axis("Its messages"), [line])
    yield Plot("popularity", "Messages against a subject's rank", [panel])


@plot_function
def message_sizes(profile: Profile) -> Iterator[Plot]:
    dots = [
        Dot(f"up to {each.up_to_bytes:,} B", 100 * each.share, colour=BLUE)
        for each in profile.sizes
    ]
    panel = Dots(Axis("Share of the messages", "linear", unit="%"), dots, reference=0)
    yield Plot("sizes", "Payloads by size, in powers of two", [panel])


@plot_function
def message_rate(profile: Profile) -> Iterator[Plot]:
    if len(profile.rates) > 1:
        marks = [Mark(each.start_ns / 1e9, each.per_s) for each in profile.rates]
        line = Line("messages", {"color": BLUE, "linewidth": 1, "drawstyle": "steps-post"}, marks)
        x, y = Axis("Time in the trace (s)", "linear"), Axis("Messages per second", "linear")
        title = f"The rate over time, in steps of {profile.rates[1].start_ns / 1e6:,g} ms"
        yield Plot("rate", title, [Lines(x, y, [line])])
