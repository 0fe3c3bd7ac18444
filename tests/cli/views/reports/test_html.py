"""The page, as headless Chromium shows it."""

import math
import re
import shutil

import pytest

from bireme.reporting import report
from bireme_launcher.store.entry import Entry
from support import made_up

KINDS = ["run", "bisect", "sweep"]
# Marks and labels that stick out of their chart's card.
STRAYS = """[...document.querySelectorAll('figure :is(rect, circle, text, path)')].filter(mark => {
    const it = mark.getBoundingClientRect(), card = mark.closest('section').getBoundingClientRect();
    return it.width && (it.left < card.left || it.right > card.right || it.bottom > card.bottom);
}).map(mark => mark.outerHTML)"""


def count(chromium, selector):
    return chromium.ask(f"document.querySelectorAll({selector!r}).length")


def check_layout(chromium, page):
    for width in (360, 1100):
        chromium.open(page, width=width)
        # A wrong attribute, and whatever the policy refuses, is logged.
        assert chromium.heard("Log.entryAdded") == []
        assert chromium.ask("document.documentElement.scrollWidth") <= width
        assert chromium.ask(STRAYS) == []


@pytest.mark.parametrize("kind", KINDS)
def test_markup_stays_text_and_nothing_is_fetched(chromium, real, kind):
    check_layout(chromium, real.pages[kind])
    asked = [event["request"]["url"] for event in chromium.heard("Network.requestWillBeSent")]
    assert asked == [real.pages[kind].as_uri()]
    assert count(chromium, "script, img, iframe, link, [onerror], [style]") == 0
    assert real.markup in chromium.ask("document.querySelector('pre').innerText")
    assert count(chromium, "figure svg[role=img]") >= 1
    policy = chromium.ask("document.querySelector('meta[http-equiv]').content")
    assert policy.startswith("default-src 'none'; style-src 'sha256-")


def test_a_bisect_shows_its_culprit_and_each_run(chromium, real):
    chromium.open(real.pages["bisect"])
    assert chromium.ask("document.title").startswith(f"Culprit: {real.culprit[:7]} </title></code>")
    assert real.markup in chromium.ask("document.querySelector('dd').innerText")
    assert "100%" in chromium.ask("document.querySelector('tr.bad').innerText")
    runs = real.bireme("status", real.ids["bisect"], "--json").json["runs"]
    assert count(chromium, "td .dot") == count(chromium, "svg :is(.pass, .fail)") == runs


def test_a_run_shows_each_attempt_and_its_curves(chromium, real):
    chromium.open(real.pages["run"])
    text = chromium.ask("document.body.innerText")
    assert all(words in text for words in ("Restarts", "first NaN or infinity", "Placement"))
    assert count(chromium, "figure.wide rect") == 4
    assert count(chromium, "path") >= 2


def test_light_and_dark_are_both_legible(chromium, real):
    def brightness(selector, what):
        colour = chromium.ask(f"getComputedStyle(document.querySelector({selector!r})).{what}")
        parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
        red, green, blue = (((part + 0.055) / 1.055) ** 2.4 for part in parts)
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05

    for scheme in ("light", "dark"):
        chromium.open(real.pages["bisect"], scheme=scheme)
        card = brightness("section", "backgroundColor")
        assert (card > 0.5) == (scheme == "light")
        for selector in ("dd", "dt", "a", "mark", ".badge"):
            ink = brightness(selector, "color")
            assert max(ink, card) / min(ink, card) >= 4.5, (scheme, selector)


def wild(step, index):
    return [math.nan, math.inf, -1.7e308, 1.7e308, 0.0, 5e-324][(step + index) % 6]


EXTREMES = {
    "one replica, one value": (lambda: made_up.run(1, steps=1), "trainer.0"),
    "500 replicas, restarted": (lambda: made_up.run(500, 2, steps=2), "trainer.498"),
    "wild values": (lambda: made_up.run(2, loss=wild), "first NaN or infinity"),
    "only NaN": (lambda: made_up.run(1, loss=lambda *_: math.nan), "first NaN or infinity"),
    "a flat curve": (lambda: made_up.run(1, steps=2000, loss=lambda *_: 0.3), "loss by report"),
    "100,000 commits": (lambda: made_up.bisect(100_000, 99_998, "x" * 5000), "100,000"),
    "a metric": (lambda: made_up.bisect(1000, 0, metric="loss"), "loss is 3 in place of 2"),
    "1,000 cells": (
        lambda: made_up.sweep(dict.fromkeys("abc", tuple("0123456789")), lambda n: n >= 990),
        "Fails only where a=9 and b=9",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", EXTREMES)
def test_extremes_make_a_small_tidy_page(chromium, home, tmp_path, case):
    make, words = EXTREMES[case]
    page = tmp_path / "page.html"
    assert len(report(make(), html=page).markdown) < 20_000
    assert page.stat().st_size < 300_000
    check_layout(chromium, page)
    assert words in chromium.ask("document.body.innerText")
    assert chromium.ask("document.documentElement.scrollHeight") < 6000


def test_what_has_not_begun_or_has_lost_its_logs_is_still_reported(home, tmp_path):
    pending = Entry.create("run", "early")
    assert report(pending.id, html=tmp_path / "a.html").title == "early is waiting for its start"
    pending.unlock()
    assert "fault of the cluster" in report(pending.id).title

    entry = Entry.find(made_up.run(2))
    shutil.rmtree(entry.path / "logs")
    assert "ValueError: attempt 0" in report(entry.id, html=tmp_path / "a.html").markdown
