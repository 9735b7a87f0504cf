"""The system's Chromium, headless, driven by Playwright. No other browser is downloaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright


@contextmanager
def headless_browser(program: Path) -> Iterator[Browser]:
    # Whatever Chromium or a page asks for, only loopback resolves.
    flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)
