"""The page of many jobs, in a real Chromium."""

from tests.fleet.journals import write_job

HOSTILE = "<img src=x onerror=alert(1)>"


def test_the_page_answers_first_and_keeps_users_text_as_text(tmp_path, run, browser):
    hosts = ("n1", "n2", "n3", "<b>n4")
    write_job(tmp_path / "runs", HOSTILE, outcome=None, live=("n1", "n2"), stall=True)
    write_job(tmp_path / "runs", "llama", hosts, 1000, [(hosts[3], "ecc")] * 5)
    assert run("jobs", tmp_path / "runs", "-o", tmp_path / "jobs.html")[0] == 0
    address, events = (tmp_path / "jobs.html").as_uri(), []

    with browser.new_page(viewport={"width": 375, "height": 700}) as page:
        page.on("console", lambda message: events.append(message.text))
        page.on("request", lambda request: events.append(request.url))
        page.goto(address)

        assert page.inner_text("h1") == "2 jobs: 1 live, 1 unhealthy"
        assert page.inner_text("main > section:first-child .lead") == f"{HOSTILE}stalled"
        assert page.inner_text("#exclude") == "--exclude='<b>n4'"
        assert page.locator("#jobs td:first-child").all_inner_texts() == [HOSTILE, "llama"]
        assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert events == [address]
