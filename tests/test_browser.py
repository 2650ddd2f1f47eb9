"""The HTML report, in a real browser."""

import contextlib

import pytest
from harness import task, tasks, tool
from playwright.sync_api import expect, sync_playwright
from servers import add_or_echo, error

HOSTILE = '</script><img src="x" onerror="document.title=1"><b>|\0\ud800'


@pytest.fixture(scope="module")
def browser():
    chromium = tool("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a file, and fails the test on any console error or request."""
    trouble = []
    with contextlib.closing(browser.new_page()) as page:
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
        yield lambda path: (page.goto(path.as_uri()), page)[1]
    assert trouble == []


@pytest.fixture
def page(project, visit):
    flips = iter(["yes", "no"])
    replies = {"hostile": lambda: HOSTILE, "error": lambda: error(500, "overloaded"), "flaky": lambda: next(flips)}
    project.server.respond = lambda request: (
        replies[request.prompt]() if request.prompt in replies else add_or_echo(request)
    )
    odd = [task(name, name, tags=["<i>odd"]) for name in replies]
    project.suite([*tasks(120, tags=["math"]), *odd], trials=2, gate={"fail_under": 0.99}, output={"format": "html"})
    project.run()
    return visit(project.report_path("html"))


def test_tasks_can_be_filtered_searched_and_sorted(page):
    def listed():
        return page.locator(".task .name > b").all_text_contents()

    expect(page.locator("#verdict")).to_contain_text("Gate failed")
    assert listed()[:3] == ["hostile", "error", "flaky"]
    page.click("#more")
    assert len(listed()) == 123

    page.select_option("#tag", "<i>odd")
    page.select_option("#sort", "id")
    assert listed() == ["error", "flaky", "hostile"]
    page.select_option("#status", "failed")
    assert listed() == ["flaky", "hostile"]
    page.check("#flaky")
    assert listed() == ["flaky"]

    page.reload()
    page.fill("#search", "OVERLOADED")
    assert listed() == ["error"]


def test_a_trial_opens_by_keyboard_and_shows_its_reply_as_text(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.focus("#flaky")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)

    trial = page.locator(".trial[open]")
    expect(trial.locator(".output pre")).to_have_text(HOSTILE[:-2] + r"\x00\ud800")
    expect(trial.locator(".grade")).to_contain_text("expected 'yes'")
    expect(trial.locator("del")).to_have_text("yes")
    assert (page.title(), page.locator("img").count()) == ("demo: Gate failed", 0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_comparison_sets_replies_side_by_side(project, visit):
    project.suite(tasks(3))
    project.run()
    before = project.report_path()
    project.server.respond = lambda request: "1"
    project.run()
    project.cli("compare", before, "last", "--html", "diff.html")

    page = visit(project.path / "diff.html")
    page.click("#grid > div")

    expect(page.locator("#changes")).to_contain_text("good-1")
    expect(page.locator(".sides pre")).to_have_text(["1", "2"])
