import pytest

from tests.browsing import PHONE, ready
from tests.support import sdpa


@pytest.fixture
def page_of(visit, tmp_path):
    """Runs a command, and opens its interactive page."""

    def opened(*options, fragment=""):
        sdpa(*options, "-o", tmp_path / "a.html")
        return ready(visit(tmp_path / "a.html", fragment))

    return opened


@pytest.fixture
def phone_of(browser, tmp_path):
    """The same, on a small touch screen."""
    context = browser.new_context(viewport=PHONE, has_touch=True)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda problem: faults.append(str(problem)))

    def opened(*options):
        sdpa(*options, "-o", tmp_path / "phone.html")
        page.goto((tmp_path / "phone.html").as_uri())
        return ready(page)

    yield opened
    context.close()
    assert faults == []
