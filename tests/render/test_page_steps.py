"""The page's picture of slow steps, in a real Chromium."""

from pytest import approx

from tests.analysis.splits import Spent, analysis_of


def test_a_straggler_shows_in_the_steps_and_in_its_own_row(visit):
    def spent(step, rank):
        return Spent(1.5 if rank == 21 and step >= 200 else 1)

    steps = [{rank: spent(step, rank) for rank in range(24)} for step in range(400)]
    page = visit(analysis_of(steps, per_node=8), width=360)

    bars = page.locator(".step-times > span")
    assert bars.last.bounding_box()["height"] / bars.first.bounding_box()["height"] == approx(
        1.5, abs=0.05
    )
    rows = {
        row.locator("> span").inner_text(): row.locator(".lateness > span").last.get_attribute(
            "title"
        )
        for row in page.locator(".steps-row:has(.lateness)").all()
    }
    assert rows.pop("rank 21").endswith("late by 33% of a step")
    assert {title.partition(": ")[2] for title in rows.values()} == {"late by 0% of a step"}
    assert "Not shown: 8 less late ranks" in page.inner_text("#steps")
    assert "rank 21 on n2" in page.inner_text("#slowdowns")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
