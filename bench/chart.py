"""The comparison as an SVG chart. Times span five decades, so they are dots on a log scale and not bars."""

import math
from html import escape

from bench.product import PROVIDERS
from bench.timing import DISK

WIDTH, LEFT, RIGHT, TOP, ROW_HEIGHT = 860, 230, 30, 60, 34
DECADES = range(-3, 3)
SHORTEST_S, LONGEST_S = 0.001, 150
COLOURS = {
    "daytona": "#0072b2",
    "modal": "#009e73",
    "ssh": "#56b4e9",
    DISK: "#555555",
    "sshfs": "#e69f00",
    "sshfs tuned": "#d55e00",
    "rclone tuned": "#cc79a7",
}


def svg(comparisons):
    bottom = TOP + ROW_HEIGHT * len(comparisons)
    height = bottom + 56
    shapes = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>']
    for number, comparison in enumerate(comparisons):
        shapes += _row(comparison, TOP + number * ROW_HEIGHT, shaded=number % 2 == 0)
    for seconds in (10**decade for decade in DECADES):
        shapes.append(f'<path d="M{_x(seconds)} {TOP}V{bottom}" stroke="#000" stroke-opacity="0.12"/>')
        shapes.append(_text(_x(seconds), bottom + 18, f"{seconds:g} s", "middle"))
    caption = "Time on a log scale; left is faster. A hollow dot was stopped at the cap."
    shapes.append(_text((LEFT + WIDTH - RIGHT) // 2, bottom + 42, caption, "middle"))
    shapes += _legend(comparisons[0])
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="13">', *shapes, "</svg>\n"])


def _row(comparison, top, shaded):
    if shaded:
        yield f'<rect y="{top}" width="{WIDTH}" height="{ROW_HEIGHT}" fill="#f4f4f4"/>'
    yield _text(LEFT - 14, top + ROW_HEIGHT // 2 + 4, comparison.row.title.replace("`", ""), "end")
    timings = comparison.timings
    for lane, (name, timing) in enumerate(timings.items()):
        if timing.seconds is not None:  # Each has a lane of its own, so that equal times do not hide each other.
            y = top + ROW_HEIGHT // 2 + 4 * lane - 2 * (len(timings) - 1)
            yield _dot(_x(timing.seconds), y, COLOURS[name], hollow=timing.capped)


def _legend(comparison):
    x = 30
    for name in comparison.timings:
        label = f"Ours on {PROVIDERS[name]}" if name in comparison.ours else name
        yield _dot(x, 28, COLOURS[name], hollow=False)
        yield _text(x + 12, 32, label, "start")
        x += 34 + 7 * len(label)


def _x(seconds):
    share = math.log(max(seconds, SHORTEST_S) / SHORTEST_S) / math.log(LONGEST_S / SHORTEST_S)
    return round(LEFT + share * (WIDTH - LEFT - RIGHT))


def _dot(x, y, colour, hollow):
    fill = "white" if hollow else colour
    return f'<circle cx="{x}" cy="{y}" r="4" fill="{fill}" stroke="{colour}" stroke-width="1.5"/>'


def _text(x, y, words, anchor):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="#222">{escape(words)}</text>'
