"""The page, in a real browser."""

from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait
from torch.nn import functional as F

import yearning as yn
from tests.browser import open_page
from tests.review.helpers import analysed, rows_of, with_mistakes
from tests.support import Echo, Examples, with_loss
from yearning.analysis.review.reading import read_sheet

HOSTILE = "</script><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"
DEV = with_mistakes(200, range(20))


def texts(browser, selector):
    return [element.text for element in browser.find_elements("css selector", selector)]


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def downloaded(browser):
    press(browser, "s")
    return WebDriverWait(browser, 20).until(lambda _: next(Path().glob("downloads/*.csv"), None))


def test_tagging_from_the_keyboard_reloading_and_saving(browser):
    callback = analysed(DEV, tags=["blurry"], class_names=["cat", "dog"])
    open_page(browser, callback.gallery)
    press(browser, "1", Keys.ENTER, "1", "t", "great cat", Keys.ENTER, "n", "=1+1, 2", Keys.ENTER, Keys.ENTER)
    rows = rows_of(callback.sheet)
    press(browser, Keys.ENTER, "c", rows[3]["prediction"], Keys.ESCAPE, "j", "1", "1", "u")
    tally = ["1 blurry 2 50.0% 5.0%", "2 mislabeled 1 25.0% 2.5%", "3 great cat 1 25.0% 2.5%"]
    assert texts(browser, "#tally tbody tr") == tally
    browser.refresh()
    assert (texts(browser, "#tally tbody tr"), texts(browser, "#progress")) == (tally, ["4 of 20 looked at"])
    assert texts(browser, ".current .top")[0].startswith(f"id {rows[4]['id']}")

    sheet = downloaded(browser)
    assert {tag: ceiling.value for tag, ceiling in yn.tally(sheet).ceilings.items()} == pytest.approx(
        {"blurry": 0.05, "mislabeled": 0.025, "great cat": 0.025}
    )
    assert (rows_of(sheet)[1]["notes"], read_sheet(sheet).rows[1].notes) == ("'=1+1, 2", "=1+1, 2")
    assert rows_of(sheet)[9] == rows[9] | {"great cat": ""}

    # The next run's page begins with that work, and saves it again even for a mistake that is gone.
    later = analysed(with_mistakes(200, set(range(20)) - {int(rows[0]["id"])}), sheet=sheet, class_names=["cat", "dog"])
    sheet.unlink()
    open_page(browser, later.gallery)
    assert texts(browser, "#progress") == ["3 of 19 looked at"]
    assert rows_of(downloaded(browser)) == rows_of(later.sheet)
    assert not browser.get_log("browser")


def test_users_text_stays_text(browser):
    dev = Examples(DEV, lambda x, y: {"scores": x, "label": y, "text": HOSTILE})
    module = with_loss(lambda self, batch: F.cross_entropy(self(batch["scores"]), batch["label"]), base=Echo)
    callback = analysed(dev, module, field="text", tags=["=1+1", "<b>"], class_names=['"><script>', "@x"])
    open_page(browser, callback.gallery)
    assert (browser.title, texts(browser, ".exhibits p")) == ("20 mistakes on dev", [HOSTILE] * 20)
    assert not browser.find_elements("css selector", "img, b")
    for sheet in (callback.sheet, downloaded(browser)):
        assert {row["label"] for row in rows_of(sheet)} == {'"><script>', "'@x"}
        assert ("'=1+1" in rows_of(sheet)[0], read_sheet(sheet).tags[0]) == (True, "=1+1")


def test_pictures_load_and_sound_plays(browser):
    class Markup:
        def _repr_html_(self):
            return HOSTILE

    def render(example):
        pictures = [torch.randn(3, 20, 30), Image.new("RGBA", (768, 20)), Figure((1, 1))]
        return [*pictures, torch.sin(torch.arange(16_000.0)), {"age": 7}, Markup()]

    open_page(browser, analysed(with_mistakes(50, [3]), render=render, sample_rate=8_000).gallery)
    assert browser.execute_script("return [...document.images].map(image => image.naturalWidth)") == [30, 384, 72]
    press(browser, "p")
    audio = browser.find_element("css selector", "audio")
    WebDriverWait(browser, 20).until(lambda _: audio.get_property("duration") == 2 and not audio.get_property("paused"))
    assert (texts(browser, ".exhibits tr"), browser.title) == (["age 7"], "1 mistake on dev")
    browser.get_log("browser")  # the blocked script


def test_a_model_with_no_mistakes_gets_a_page_that_says_so(browser):
    callback = analysed(with_mistakes(50, []))
    open_page(browser, callback.gallery)
    assert (callback.result.verdict, texts(browser, "h1")) == ("no_mistakes", ["No mistakes on dev"])
    assert not browser.get_log("browser")
    assert analysed(with_mistakes(50, [1]), sheet=callback.sheet).result.mistakes["eyeball"] == 1
