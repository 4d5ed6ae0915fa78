"""What all figures share."""

from spark.reports import bench, case
from subduct_spark import plots


def test_colour_follows_the_mode_in_every_plot():
    def colours(draw, *cases):
        (plot,) = draw(bench(*cases))
        return [line.get_color() for line in plot.figure.legends[0].legend_handles[:2]]

    off, tc = colours(plots.latency_by_percentile, case("a"), case("b", offload="tc"))
    others = case("a", offload="tc"), case("c", busy_poll=True)
    assert off != tc
    assert colours(plots.syscalls_against_speed, *others) == [off, tc]
