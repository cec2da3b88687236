"""Getting about the page of a large job: by address, from a node, on a phone and on paper."""

from tests.cluster import wait_until
from tests.render.screen import address, caption, cut_off, lanes, reload, texts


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

    assert [(at, words.split(":")[0]) for at, words in trail[1:-1]] == [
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
    assert caption(page).startswith("Restart 15:")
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
        assert listed(page) == [*range(12), 30]
        comes_to(page, link, before, within=2)

    assert texts(page, "#nodes tbody .aside")[0] == "Restart 1, 5, 12, 16, 19, 23, 25, 29"
    page.click("#nodes a:text-is('29')")
    assert page.is_visible("#cycle-29 .message")


def test_a_reload_and_back_keep_the_order_the_length_and_what_is_open(visit, large_job):
    by_loss = [cycle.index for cycle in sorted(large_job.report.cycles, key=lambda c: -c.lost_s)]
    raised = (c.index for c in large_job.report.cycles if c.cause and c.cause.traceback)
    far_down = max(raised, key=by_loss.index)
    page = visit(large_job)
    page.click("[data-order=lost]")
    page.click("#all-cycles")
    for fold in (f"{by_loss[0]} >", f"{far_down} >", f"{far_down} .trace"):
        page.click(f"#cycle-{fold} summary")
    top = top_of(page, f"#cycle-{far_down}")

    def is_as_it_was_left():
        assert listed(page) == by_loss
        assert texts(page, "[aria-pressed=true]") == ["Costliest first"]
        assert page.locator("details[open]").count() == 3
        assert page.is_visible(f"#cycle-{far_down} pre")
        assert caption(page).startswith(f"Restart {far_down}:")

    reload(page, opened=3)
    is_as_it_was_left()
    comes_to(page, f"#cycle-{far_down}", top, within=2)
    page.click("[data-order=index]")
    assert listed(page) == sorted(by_loss)
    page.go_back()
    is_as_it_was_left()
    page.click("header a")
    assert 0 <= top_of(page, "#notes") < 900
    assert listed(page) == by_loss
    page.go_back()
    assert listed(visit(large_job, address=address(page))) == by_loss


def test_a_reload_and_back_keep_a_nodes_failures_and_the_open_one(visit, large_job):
    page = visit(large_job)
    page.click("#nodes a:text-is('gpu-0012')")
    failures = listed(page)
    page.click("#cycle-29 > summary")

    reload(page, opened=1)
    assert (listed(page), page.is_visible("#cycle-29 .message")) == (failures, True)
    page.click("#cycle-29 [data-zoom]")
    assert listed(page) == failures
    page.click("[data-move=next]")
    page.click("#caption a")  # another node's
    assert page.is_visible("#cycle-30 .story")
    for _ in range(3):
        page.go_back()
    assert (listed(page), page.is_visible("#cycle-29 .message")) == (failures, True)

    page.click("#cycle-29 > summary")
    reload(page, opened=0)
    assert (listed(page), page.is_visible("#cycle-29 .message")) == (failures, False)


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
    assert len(listed(page)) == 13
    page.emulate_media(media="print")
    assert listed(page) == list(range(31))
    assert page.locator("#cycle-1 pre").evaluate("(it) => getComputedStyle(it).maxHeight") == "none"
    assert cut_off(page) == []


def test_a_phone_cuts_nothing_off(visit, large_job):
    page = visit(large_job, width=320, address="#cycle-15")
    page.click("#all-cycles")
    page.click("#cycle-3 > summary")
    assert page.is_visible("#cycle-3 .wide")

    assert cut_off(page) == []
    chosen = page.locator("#chosen")
    width = chosen.bounding_box()["width"]
    chosen.evaluate("(it) => (it.style = 'position: fixed; width: max-content')")
    assert width >= chosen.bounding_box()["width"]
