"""What the page shows."""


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
