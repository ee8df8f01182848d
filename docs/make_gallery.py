"""Redraw docs/images from real output: python docs/make_gallery.py (needs Chromium)."""

import asyncio
import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from sdpa_cli import load
from sdpa_cli.explorer.app import Explorer
from sdpa_cli.explorer.session import Session
from sdpa_cli.options import InputOptions, RenderOptions, Selection

IMAGES = Path(__file__).with_name("images")
FOX = "a quick brown fox"
THOMAS = "Thomas thought the appointment was tomorrow, so he slept in"
DRINK = "When Mary and John went to the store, {} gave a drink to"
PATCHING = [
    *["why", DRINK.format("John"), "--against", DRINK.format("Mary"), "-m", "gpt2", "--bos"],
    *["--answer", "Mary", "--versus", "John", "--top", "6", "--no-notes"],
]
FIGURES = {
    "heatmap": [
        "show",
        "translate English to German: The house is small.",
        "-m",
        "t5",
        "--generate",
        "20",
        "-l",
        "4-5",
    ],
    "arcs": ["show", THOMAS, "-m", "bert", "-l", "3", "-H", "10", "--style", "arcs"],
    "sheet": ["show", THOMAS, "-m", "bert", "--each", "head", "--dpi", "72"],
    "explain": ["explain", FOX, "--dpi", "100"],
    "layer": [
        *["explain", "the red car hit a tall tree", "-l", "2", "--all-heads", "--focus", "red"],
        *["--dpi", "100"],
    ],
    "why": ["why", "Not a single boring minute", "-m", "sst2"],
    "prompt": [
        *["why", "--messages", Path(__file__).with_name("examples") / "chat.json", "-m", "smollm2"],
        *["--generate", "30", "--by", "paragraph"],
    ],
    "citations": [
        *[
            "why",
            "--messages",
            Path(__file__).with_name("examples") / "notes.json",
            "-m",
            "smollm2",
        ],
        *["--each", "sentence"],
    ],
    "layers": [*PATCHING, "--by", "layer"],
    "circuit": [*PATCHING, "--by", "head", "--through", "logits"],
    "senders": [*PATCHING, "--by", "head", "--through", "7.3,7.9,8.6,8.10", "--patch", "v"],
}
TERMINAL = (
    '<pre style="display:inline-block;margin:0;padding:14px 18px;background:{background};'
    "color:{foreground};font:14px/16px 'DejaVu Sans Mono',monospace\">{code}</pre>"
)


def sdpa(*arguments):
    env = os.environ | {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "COLUMNS": "80"}
    return subprocess.check_output([sys.executable, "-m", "sdpa_cli", *arguments], env=env)


def as_html(*renderables):
    console = Console(record=True, file=io.StringIO(), width=80)
    for renderable in renderables:
        console.print(renderable, soft_wrap=True)
    return console.export_html(theme=MONOKAI, inline_styles=True, code_format=TERMINAL)


async def explorer_screen():
    session = Session(load("bert"), THOMAS, InputOptions(), Selection(layer=3, head=10, focus="he"))
    app = Explorer(session, RenderOptions())
    async with app.run_test(size=(80, 24)) as pilot:
        await pilot.pause()
        strips = app.screen._compositor.render_strips()
        return as_html(*(Text.assemble(*((s.text, s.style) for s in strip)) for strip in strips))


def save(name, png):
    Image.open(io.BytesIO(png)).convert("RGB").save(IMAGES / f"{name}.png", optimize=True)


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    for name, arguments in FIGURES.items():
        save(name, sdpa(*arguments, "-f", "png"))
    screens = {
        "terminal": as_html(
            Text(f'$ sdpa show "{FOX}"\n'), Text.from_ansi(sdpa("show", FOX).decode().rstrip())
        ),
        "explore": asyncio.run(explorer_screen()),
    }
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(
            executable_path=shutil.which(os.environ.get("CHROMIUM", "chromium"))
        )
        page = browser.new_page(viewport={"width": 1300, "height": 790})
        for name, html in screens.items():
            page.set_content(html)
            save(name, page.locator("pre").screenshot())
        file = Path(folder, "page.html")
        sdpa("show", THOMAS, "-o", file)
        page.set_viewport_size({"width": 1420, "height": 840})
        page.goto(f"{file.as_uri()}#heads=1.3&word=8&to=0")
        page.wait_for_selector("body[aria-busy=false]")
        save("page", page.screenshot())
