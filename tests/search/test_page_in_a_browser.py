import shutil

import pytest
from playwright.sync_api import sync_playwright

pytestmark = pytest.mark.devices


@pytest.mark.parametrize("width", [1280, 380])
def test_the_page_draws_within_the_window_and_fetches_nothing(finished, width):
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert chromium, "This test needs Chromium on PATH."
    address, fetched, complaints = (finished.folder / "report.html").as_uri(), [], []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": width, "height": 900})
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        page.get_by_text("BatchNorm gammas").click()
        assert page.locator("figure svg").first.is_visible()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.get_by_text("<b>across", exact=True).is_visible()
    assert [url for url in fetched if not url.startswith("data:")] == [address]
    assert not complaints
