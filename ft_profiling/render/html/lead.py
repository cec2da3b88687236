"""The answer in HTML: it leads the page, and is what a notebook's cell shows of a report."""

from ft_profiling.model.report import Report
from ft_profiling.render import figures
from ft_profiling.render.answer import answer_of, cost_in_words, outcome_in_words
from ft_profiling.render.html.pages import assets, fill
from ft_profiling.render.losses import slowdown_in_words

_MOST_SLOWDOWNS = 20


def lead_of(report: Report) -> dict[str, object]:
    """The values of answer.html."""
    slowdowns = [
        {
            "kind": slowdown.kind,
            "what": slowdown_in_words(slowdown, report.job),
            "time": figures.cost_of(slowdown),
        }
        for slowdown in report.slowdowns[:_MOST_SLOWDOWNS]
    ]
    return {"report": report, "answer": answer_of(report), "slowdowns": slowdowns}


def in_a_notebook(report: Report) -> str:
    return fill("notebook.html", **lead_of(report), style=assets("answer.css"), figures=figures)


def in_a_console(report: Report) -> str:
    return f"<Report of {report.job.id!r}: {outcome_in_words(report)}; {cost_in_words(report)}>"
