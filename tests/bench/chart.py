"""Draws the latencies as an SVG, in colours that read on a light page and on a dark one."""

from html import escape
from pathlib import Path

COLOURS = {"inferd": "#2f81f7", "ONNX Runtime": "#8b949e", "OpenVINO": "#c9a25f"}
INK = "#768390"
WIDTH, LEFT, RIGHT, TOP = 720, 136, 116, 68
BAR, PITCH, GAP = 11, 14, 13


def label(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " " + style}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, name: str) -> str:
    size = f'width="{width:.0f}" height="{BAR}" rx="2"'
    return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{COLOURS[name]}"/>'


def group(top: float, model: str, times_ms: dict[str, float]) -> list[str]:
    """Each model has its own scale, on which the slowest fills the width."""
    middle = top + len(times_ms) * PITCH / 2 + 3
    shapes = [label(LEFT - 12, middle, model, 'text-anchor="end" font-size="13"')]
    for row, (name, ms) in enumerate(times_ms.items()):
        y, width = top + row * PITCH, (WIDTH - LEFT - RIGHT) * ms / max(times_ms.values())
        words, style = f"{ms:.3g} ms", f'fill="{COLOURS[name]}" font-weight="600"'
        shapes.append(bar(LEFT, y, width, name))
        shapes.append(label(LEFT + width + 6, y + 10, words, style if name == "inferd" else ""))
    return shapes


def write(path: Path, latencies_ms: dict[str, dict[str, float]], machine: str) -> None:
    title = "Latency on one core, fp32, batch 1: shorter is faster"
    names = list(next(iter(latencies_ms.values())))
    shapes = [label(LEFT, 20, title, 'font-size="15" font-weight="600"')]
    x: float = LEFT
    for name in names:
        words = f"{name}, {'through HTTP' if name == 'inferd' else 'in-process'}"
        shapes += [bar(x, 37, BAR, name), label(x + BAR + 6, 47, words)]
        x += 36 + 6.6 * len(words)
    top = TOP
    for model, times_ms in latencies_ms.items():
        shapes += group(top, model, times_ms)
        top += len(names) * PITCH + GAP
    shapes.append(label(LEFT, top + 8, machine))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {top + 20}" width="{WIDTH}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="11.5" fill="{INK}">'
    )
    path.write_text("\n".join([head, f"<title>{title}</title>", *shapes, "</svg>\n"]))
