"""What a page shows."""

import contextlib

from tests.cluster import PATIENCE_S, wait_until


@contextlib.contextmanager
def visits(browser, path):
    """Any message on the console, and any request for more than the page, fails the test."""
    complaints, requests = [], set()

    def open_page(html, width=1280, address="", **options):
        path.write_text(html, encoding="ascii")
        context = browser.new_context(viewport={"width": width, "height": 900}, **options)
        page = contexts.enter_context(context).new_page()
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
        page.goto(path.as_uri() + address)
        return page

    with contextlib.ExitStack() as contexts:
        yield open_page
    assert complaints == []
    assert requests == {path.as_uri()}


def lanes(page):
    """Each lane's label, and what its bars say when pointed at."""
    return page.evaluate(
        """Object.fromEntries([...document.querySelectorAll(".lane:not(.axis)")].map((lane) => [
            lane.firstChild.title, [...lane.querySelectorAll(".block")].map((bar) => bar.title)
        ]))"""
    )


def caption(page):
    return page.inner_text("#caption")


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def address(page):
    return page.evaluate("location.hash")


def terms(page, within):
    """Each term of an answer with what is said of it, on one line."""
    said = page.locator(f"{within} dd").all_inner_texts()
    return list(zip(texts(page, f"{within} dt"), map(one_line, said), strict=True))


def one_line(text):
    return " ".join(text.split())


def reload(page, opened):
    """The browser tells a page of what was opened a moment later."""
    wait_until(lambda: page.evaluate("history.state.open.length") == opened, "the history")
    page.reload()


def cut_off(page):
    """The text of whatever is wider than its place."""
    return page.evaluate(
        """[...document.querySelectorAll("html, .card, .row, .label b, .wide, pre")]
            .filter((it) => it.checkVisibility() && it.scrollWidth > it.clientWidth + 1)
            .map((it) => it.textContent.slice(0, 40))"""
    )
