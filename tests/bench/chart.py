"""The goals that have peers, as bar charts in one SVG."""

from html import escape

from .report import OURS

COLUMNS = 3
WIDTH, HEIGHT = 300, 134  # of a panel
LEFT, LONGEST, PITCH = 80, 170, 20  # where bars start, the longest one, from one to the next


def text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(row):
    scale = LONGEST / max(row.limit(), *map(row.median, row.samples), 1e-9)
    yield text(12, 22, f"{row.title.replace('`', '')} ({row.unit})", 'font-weight="bold"')
    for place, name in enumerate(row.samples):
        y, length = 34 + place * PITCH, max(row.median(name), 0) * scale
        yield text(LEFT - 6, y + 12, name, 'text-anchor="end"')
        yield (f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="15" '
               f'fill="{"#1f6fc5" if name == OURS else "#b4bcc6"}"/>')
        beside = max(length, row.limit() * scale) if name == OURS else length
        yield text(LEFT + beside + 6, y + 12, row.cell(name))
    yield f'<path d="M{LEFT + row.limit() * scale:.0f} 30v23" stroke="#d9480f" stroke-width="2"/>'


def chart(rows):
    rows = [row for row in rows if row.has_goal() and row.peers()]
    height = -(-len(rows) // COLUMNS) * HEIGHT + 24
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{COLUMNS * WIDTH}" height="{height}" '
             'font-family="sans-serif" font-size="12" fill="#1c2128">',
             '<rect width="100%" height="100%" fill="white"/>']
    for place, row in enumerate(rows):
        x, y = place % COLUMNS * WIDTH, place // COLUMNS * HEIGHT
        lines += [f'<g transform="translate({x} {y})">', *panel(row), "</g>"]
    lines.append(text(12, height - 10, "Shorter is better. The orange mark is keysluice's goal."))
    return "\n".join([*lines, "</svg>\n"])
