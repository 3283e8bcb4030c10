"""A bar chart as SVG."""
from html import escape
from typing import NamedTuple

WIDTH, LABEL_WIDTH, VALUE_WIDTH, TOP, ROW = 720, 190, 80, 48, 32


class Bar(NamedTuple):
    label: str
    value: float
    text: str
    is_ours: bool


def draw(title, bars):
    scale = (WIDTH - LABEL_WIDTH - VALUE_WIDTH) / max(bar.value for bar in bars)
    height = TOP + ROW * len(bars) + 8
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img" '
             'font-family="sans-serif" font-size="14" fill="#1f2328">',
             f"<title>{escape(title)}</title>",
             '<rect width="100%" height="100%" rx="6" fill="white"/>',
             f'<text x="12" y="28" font-weight="bold">{escape(title)}</text>']
    for row, bar in enumerate(bars):
        y, length = TOP + ROW * row, max(1, bar.value * scale)
        parts += [f'<text x="{LABEL_WIDTH - 10}" y="{y + 16}" text-anchor="end">{escape(bar.label)}</text>',
                  f'<rect x="{LABEL_WIDTH}" y="{y}" width="{length:.1f}" height="22" '
                  f'fill="{"#0969da" if bar.is_ours else "#afb8c1"}"/>',
                  f'<text x="{LABEL_WIDTH + length + 8:.1f}" y="{y + 16}">{bar.text}</text>']
    return "\n".join([*parts, "</svg>\n"])
