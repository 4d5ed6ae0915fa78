"""Draws ratios with their confidence intervals: as rows, and as maps over two keys."""

from collections.abc import Iterator, Sequence

from subduct_spark.model import formatting as fmt
from subduct_spark.model import questions, titles
from subduct_spark.model.metrics import MAIN_METRICS, METRICS
from subduct_spark.model.questions import BUSY, CPU, CUT_THROUGH, KERNEL, LATENCY, Pair
from subduct_spark.model.results import Bench
from subduct_spark.model.sweeps import Sweep, all_sweeps, axis_word, sweeps
from subduct_spark.plots.drawing import Plot, plot_function
from subduct_spark.plots.panels import BLUE, GREY, ORANGE, Axis, Cell, Dot, Dots, HeatMap
from subduct_spark.plots.sweeps import key_axis

_COLOURS = {"better": BLUE, "worse": ORANGE}
_GAIN_LIMITS = (1 / 8, 8)
_ANSWER_WIDTH = 4.3
# With more columns, two maps do not fit side by side.
_MAX_PAIRED_COLUMNS = 6


@plot_function
def answer(bench: Bench) -> Iterator[Plot]:
    """The ratios that the report begins with."""
    if question := questions.main_question(bench):
        leads = {m: question.of_all_loads(bench, m)[:1] for m in questions.MEASURES}
        rows = [(_measure_label(m.name), pair) for m, pairs in leads.items() for pair in pairs]
        if question == KERNEL and leads[LATENCY]:
            busy = BUSY.pair(leads[LATENCY][0].load, LATENCY)
            rows[1:1] = [("Latency, against\nbusy-polling", busy)] if busy else []
        panel = gain_panel(rows, f"Times better than\n{question.baseline}")
        link = titles.link_name(pair.load for _, pair in rows)
        yield Plot("answer", question.title, [panel], link, width=_ANSWER_WIDTH)


def _measure_label(name: str) -> str:
    return name.replace(" per ", "\nper ")


@plot_function
def side_effects(bench: Bench) -> Iterator[Plot]:
    """The cost to traffic that is not offloaded."""
    if pairs := questions.side_effects(bench):
        rows = [(f"{_what(pair)}\n{_pair_label(pair, bench)}", pair) for pair in pairs]
        panel = gain_panel(rows, "Times better than\nwith offload off")
        title = "Traffic that the kernel does not serve"
        yield Plot("side effects", title, [panel], titles.link_name(bench.loads))


@plot_function
def cut_through(bench: Bench) -> Iterator[Plot]:
    """Each load's gain from cut-through, over the same broker without it."""
    rows = [
        (f"{measure.name}\n{_pair_label(pair, bench)}", pair)
        for measure in questions.MEASURES
        for load in bench.loads
        for metric in [lead.ratio.metric for lead in [CUT_THROUGH.pair(load, measure)] if lead]
        for pair in _first_of_each_case(CUT_THROUGH.pairs(load, metric))
    ]
    if rows:
        panel = gain_panel(rows, "Times better than\nwithout cut-through")
        yield Plot("cut-through", CUT_THROUGH.title, [panel], titles.link_name(bench.loads))


def _first_of_each_case(pairs: list[Pair]) -> list[Pair]:
    first: dict[str, Pair] = {}
    for pair in pairs:
        first.setdefault(pair.case.case_id, pair)
    return list(first.values())


def _what(pair: Pair) -> str:
    return fmt.capitalized(questions.unserved(pair).removeprefix("the "))


def _pair_label(pair: Pair, bench: Bench) -> str:
    return f"({pair.names[0]} under {titles.load_name(pair.load, bench.loads)})"


def gain_panel(rows: Sequence[tuple[str, Pair | None]], label: str) -> Dots:
    """Right of 1 is better, whatever the metric. A hollow point is unsettled."""
    dots = [_gain_dot(name, pair) if pair else Dot(name, None) for name, pair in rows]
    return Dots(Axis(label, unit="x"), dots, reference=1, limits=_GAIN_LIMITS)


def _gain_dot(label: str, pair: Pair) -> Dot:
    is_unsettled = pair.outcome == "unsettled"
    note = pair.verdict if pair.ratio.verdict else pair.outcome
    low, high = pair.gain_interval or (None, None)
    colour = _COLOURS.get(pair.outcome, GREY)
    return Dot(label, pair.gain, low, high, colour, "o", is_unsettled, note)


@plot_function
def ablation(bench: Bench) -> Iterator[Plot]:
    """Each variant's gain over the default, from the worst to the best."""
    for load in bench.loads:
        for metric in MAIN_METRICS.get(load.kind, ())[:1]:
            pairs = questions.pairs_of(load, (ratio for _, ratio in load.ablation(metric)))
            if pairs := sorted((x for x in pairs if x.gain), key=lambda pair: pair.gain or 0):
                label = f"Times better than the default\nin {METRICS[metric].noun}"
                panel = gain_panel([(pair.names[0], pair) for pair in pairs], label)
                name = f"ablation {titles.load_name(load, bench.loads)}"
                title = f"The ablation, under {titles.load_title(load)}"
                yield Plot(name, title, [panel], titles.link_name([load]))


@plot_function
def offload_map(bench: Bench, *keys: str) -> Iterator[Plot]:
    """The kernel's gain over two keys, for x and y, or else over each two that a workload sweeps.

    An unsettled cell is hatched, and has a question mark.
    """
    if len(keys) not in (0, 2):
        raise ValueError(f"a map takes two keys or none, and not {len(keys)}")
    for swept in sweeps(bench, *keys) if keys else all_sweeps(bench, 2):
        main = MAIN_METRICS[swept.loads[0].kind][0]
        for question in (KERNEL, BUSY, CUT_THROUGH):
            # A busy-polling broker is charged a whole core, whatever the load.
            for_cpu = () if question == BUSY else CPU.metrics
            maps = [x for metric in (main, *for_cpu) if (x := _map(swept, question, metric))][:2]
            is_wide = any(len(each.x.ticks or ()) > _MAX_PAIRED_COLUMNS for each in maps)
            load_title = titles.load_title(swept.loads[0], *swept.axes)
            name = f"map {' '.join(map(axis_word, swept.axes))} {question.baseline} {load_title}"
            for panels in filter(None, [maps[:1], maps[1:]] if is_wide else [maps]):
                title, link = f"{question.title}, under {load_title}", titles.link_name(swept.loads)
                yield Plot(name, title, panels, link, share_y=True)


def _map(swept: Sweep, question: questions.Question, metric: str) -> HeatMap | None:
    """Of one variant and one baseline throughout, even where that variant passed frames up."""
    leads = [pair for load in swept.loads for pair in question.pairs(load, metric)[:1]]
    if not leads:
        return None
    lead = min(leads, key=questions.plainest_first)
    wanted = swept.series(lead.case), swept.series(lead.baseline)
    cells = {}
    for load in swept.loads:
        for pair in questions.pairs_of(load, load.ratios):
            x, y = swept.place(load, pair.case)
            is_ours = (swept.series(pair.case), swept.series(pair.baseline)) == wanted
            # Along a variant's key, the baseline with the same value is preferred to any other.
            is_best = (x, y) not in cells or swept.place(load, pair.baseline) == (x, y)
            if is_ours and is_best and pair.ratio.metric == metric:
                low, high = pair.gain_interval or (None, None)
                cells[x, y] = Cell(pair.gain, low, high, pair.outcome)
    x_axis, y_axis = (key_axis(key, (at[i] for at in cells)) for i, key in enumerate(swept.axes))
    way = "lower" if METRICS[metric].lower_is_better else "higher"
    noun, (ours, theirs) = METRICS[metric].noun, lead.names
    title = f"{fmt.capitalized(noun)}: times {way}\nwith {ours} than with {theirs}"
    return HeatMap(x_axis, y_axis, cells, fmt.wrapped(title, 44))
