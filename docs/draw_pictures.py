"""Regenerate the manual's images from the default run: `python docs/draw_pictures.py RUN`."""

import asyncio
import re
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

import mcdm_bc
from mcdm_bc.api.weighing import start_weighing_session
from mcdm_bc.tui.app import WeighingApp

IMAGES = Path(__file__).with_name("images")
SCREEN_SIZE = 112, 27


async def draw_weigh(run: str) -> None:
    app = WeighingApp(start_weighing_session(run))
    async with app.run_test(size=SCREEN_SIZE) as pilot:
        await pilot.press("tab", "down")
        while (
            not (analyses := app.main_screen.analyses)
            or analyses.ranking is not app.main_screen.ranking
        ):
            await pilot.pause(0.1)
        await pilot.pause()
        svg = app.export_screenshot(simplify=True)
    # Rich's own font would be fetched from another host, and its comment names one.
    svg = re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code,", "DejaVu Sans Mono, Menlo, Consolas,")
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ')  # or librsvg strips leading spaces
    (IMAGES / "weigh.svg").write_text(svg, encoding="utf-8")


def draw_report(run: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 900})
        page.set_content(mcdm_bc.report(run).html)
        bottom = page.locator("nav").bounding_box()["y"]
        clip = {"x": 0, "y": 0, "width": 1100, "height": bottom}
        page.screenshot(path=IMAGES / "report.png", clip=clip)


if __name__ == "__main__":
    asyncio.run(draw_weigh(sys.argv[1]))
    draw_report(sys.argv[1])
