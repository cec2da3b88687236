"""Getting about the page of a large job: by address, from a node, on a phone and on paper."""

from tests.cluster import wait_until
from tests.render.screen import caption, lanes, texts


def address(page):
    return page.evaluate("location.hash")


def listed(page):
    return page.evaluate(
        """[...document.querySelectorAll("#cycle-list > details")]
            .filter((entry) => entry.checkVisibility())
            .map((entry) => Number(entry.dataset.index))"""
    )


def top_of(page, selector):
    return page.locator(selector).bounding_box()["y"]


def comes_to(page, selector, top, within):
    wait_until(lambda: abs(top_of(page, selector) - top) < within, f"{selector} to be in its place")


def test_the_address_follows_the_view_and_back_returns(visit, large_job):
    page = visit(large_job)
    trail = [(address(page), caption(page))]
    for act, *arguments in (
        (page.select_option, "#chosen", "15"),
        (page.click, "[data-move=next]"),
        (page.press, "#chart a >> nth=0", "n"),
        (page.click, "#caption a"),
        (page.click, "[data-move=whole]"),
        (page.click, "#cycle-3 > summary"),
        (page.press, "#chart", "-"),
    ):
        act(*arguments)
        trail.append((address(page), caption(page)))
    page.press("#chart", "-")  # no further step back

    assert [(at, words.split(" took")[0]) for at, words in trail[1:-1]] == [
        ("#timeline-15", "Restart 15"),
        ("#timeline-16", "Restart 16"),
        ("#timeline-17", "Restart 17"),
        ("#cycle-17", "Restart 17"),
        ("#timeline", trail[0][1]),
        ("#cycle-3", "Restart 3"),
    ]
    for earlier in reversed(trail[:-1]):
        page.go_back()
        assert (address(page), caption(page)) == earlier
    page.go_forward()
    assert (address(page), caption(page)) == trail[1]


def test_a_shared_link_shows_what_its_sender_saw(visit, large_job):
    page = visit(large_job, address="#cycle-15")
    assert caption(page).startswith("Restart 15 took")
    assert page.is_visible("#cycle-15 .message")
    comes_to(page, "#cycle-15", 0, within=2)

    page.click("#cycle-15 [data-zoom]")
    for key in ("-", "-", "ArrowRight"):
        page.keyboard.press(key)
    other = visit(large_job, address=address(page))
    assert caption(other).startswith("From ")
    assert (caption(other), lanes(other)) == (caption(page), lanes(page))
    comes_to(other, "#timeline", 0, within=20)

    for typed, shown in (
        ("#timeline-20", "Restart 20"),
        ("#cycle-99", "The whole job"),
        ("#cycle-21", "Restart 21"),
        ("#node-%E0", "The whole job"),
    ):
        other.goto(other.url.partition("#")[0] + typed)
        assert caption(other).startswith(shown)


def test_a_node_leads_to_its_failures_and_back_returns_to_the_place(visit, large_job):
    causes = {cycle.index: cycle.cause.node for cycle in large_job.report.cycles[1:]}
    page = visit(large_job)

    for node, place in (("gpu-0012", "#nodes"), ("gpu-0024", "#chart")):
        link = f"{place} a:text-is('{node}')"
        page.locator(link).scroll_into_view_if_needed()
        before = top_of(page, link)
        page.click(link)
        assert listed(page) == [index for index in causes if causes[index] == node]
        assert 0 < top_of(page, "#of-one-node") < 900
        page.go_back()
        assert listed(page) == list(range(12))
        comes_to(page, link, before, within=2)

    assert texts(page, "#nodes tbody .aside")[0] == "in cycles 1, 5, 12, 16, 19, 23, 25, 29"
    page.click("#nodes a:text-is('29')")
    assert page.is_visible("#cycle-29 .message")


def test_every_failure_has_a_mark_and_is_printed(visit, large_job):
    page = visit(large_job, width=720)
    with_a_lane = {label.split(":")[0] for label in lanes(page)}
    cycles = large_job.report.cycles[1:]

    def marked(selector):
        return page.locator(selector).evaluate_all("(all) => all.map((it) => +it.dataset.zoom)")

    assert sorted(marked("#chart .mark")) == [cycle.index for cycle in cycles]
    others = [cycle.index for cycle in cycles if cycle.cause.node not in with_a_lane]
    assert marked(".job .mark") == others != []

    page.click("#cycle-1 > summary")
    page.click("#cycle-1 .trace summary")
    assert len(listed(page)) == 12
    page.emulate_media(media="print")
    assert listed(page) == list(range(31))
    assert page.locator("#cycle-1 pre").evaluate("(it) => getComputedStyle(it).maxHeight") == "none"
    assert cut_off(page) == []


def test_a_phone_cuts_nothing_off(visit, large_job):
    page = visit(large_job, width=320, address="#cycle-15")
    page.click("#all-cycles")

    assert cut_off(page) == []
    chosen = page.locator("#chosen")
    width = chosen.bounding_box()["width"]
    chosen.evaluate("(it) => (it.style = 'position: fixed; width: max-content')")
    assert width >= chosen.bounding_box()["width"]


def cut_off(page):
    """The text of whatever is wider than its place."""
    return page.evaluate(
        """[...document.querySelectorAll("html, .card, .row, .label b, .wide, pre")]
            .filter((it) => it.checkVisibility() && it.scrollWidth > it.clientWidth + 1)
            .map((it) => it.textContent.slice(0, 40))"""
    )
