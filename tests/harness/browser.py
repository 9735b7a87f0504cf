"""The system's Chromium, headless, driven by Playwright. No other browser is downloaded."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Locator, Page, ViewportSize, expect, sync_playwright

WIDE: ViewportSize = {"width": 1280, "height": 800}
NARROW: ViewportSize = {"width": 390, "height": 800}
_MOST_TAB_STOPS = 150

# It only ends a hang.
expect.set_options(timeout=30_000)


@contextmanager
def headless_browser(program: Path) -> Iterator[Browser]:
    # Whatever Chromium or a page asks for, only loopback resolves.
    flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@contextmanager
def running_loop(loop: asyncio.AbstractEventLoop | None) -> Iterator[None]:
    """Playwright leaves its loop marked as running, which would break other tests' asyncio.run."""
    before = asyncio._get_running_loop()
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        asyncio._set_running_loop(before)


def tab_to(target: Locator) -> None:
    """Reach it with the Tab key alone, onward or back from wherever the focus is."""
    page = target.page
    element = target.element_handle()
    way = """target => target === document.activeElement ? null
        : document.activeElement.compareDocumentPosition(target) & Node.DOCUMENT_POSITION_PRECEDING
        ? "Shift+Tab" : "Tab" """
    for _ in range(_MOST_TAB_STOPS):
        if not (key := element.evaluate(way)):
            return
        page.keyboard.press(key)
    raise AssertionError(f"The keyboard does not reach {target}.")


def press(target: Locator, key: str = "Enter") -> None:
    tab_to(target)
    target.page.keyboard.press(key)


def overflows(page: Page) -> bool:
    return bool(page.evaluate("document.documentElement.scrollWidth > innerWidth"))
