"""The system's Chromium, headless, driven by Playwright. No other browser is downloaded."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Locator, Page, ViewportSize, expect, sync_playwright

WIDE: ViewportSize = {"width": 1280, "height": 800}
NARROW: ViewportSize = {"width": 390, "height": 800}
_NEEDLESS = (
    *("InitialWebUI", "WebUIOmniboxAimPopup", "WebUIOmniboxPopup", "WebUIReloadButton"),
    *("BackForwardCache", "ProactivelySwapBrowsingInstance", "RenderDocument"),
    # Playwright's own list has these, and ours replaces it.
    *("HttpsUpgrades", "MediaRouter", "OptimizationHints", "PaintHolding", "Translate"),
)
_MOST_ATTEMPTS = 20
# The keys that should lead there. On a new page it starts where the skip link would.
_WAY_TO = """target => {
  if (document.activeElement === document.body) target.closest("main")?.focus();
  const from = document.activeElement;
  if (from === target) return [];
  const follows = (a, b) => b.compareDocumentPosition(a) & Node.DOCUMENT_POSITION_FOLLOWING;
  const isOnward = follows(target, from);
  const [first, last] = isOnward ? [from, target] : [target, from];
  const between = [...document.querySelectorAll("a[href], button, input, select, textarea")]
    .filter((each) => each.checkVisibility() && follows(each, first) && follows(last, each));
  return Array(between.length + 1).fill(isOnward ? "Tab" : "Shift+Tab");
}"""

# It only ends a hang.
expect.set_options(timeout=30_000)


@contextmanager
def headless_browser(program: Path) -> Iterator[Browser]:
    # Whatever Chromium or a page asks for, only loopback resolves.
    flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    # An address bar that nobody sees, and a new frame for each page, would double the work.
    flags += [f"--disable-features={','.join(_NEEDLESS)}", "--disable-site-isolation-trials"]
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
    for _ in range(_MOST_ATTEMPTS):
        if not (keys := target.evaluate(_WAY_TO)):
            return
        for key in keys:
            target.page.keyboard.press(key)
    raise AssertionError(f"The keyboard does not reach {target}.")


def press(target: Locator, key: str = "Enter") -> None:
    tab_to(target)
    target.page.keyboard.press(key)


def overflows(page: Page) -> bool:
    return bool(page.evaluate("document.documentElement.scrollWidth > innerWidth"))
