"""Draws the headline figures, read as JSON on stdin, as an SVG on stdout."""

import json
import sys

PANELS = [("Launch of `true`", "ms", "lower"), ("Session of ten shell calls", "s", "lower"), ("1 GiB through CONNECT", "MiB/s", "higher")]
WIDTH, LABELS, BARS, ROW = 780, 260, 410, 22


def main() -> None:
    results: dict[str, dict[str, float]] = json.load(sys.stdin)
    shapes, y = [], 8
    for title, unit, better in PANELS:
        y += ROW
        shapes.append(f'<text x="12" y="{y}" font-weight="bold">{title.replace("`", "")} ({better} is better)</text>')
        for name, figure in results[title].items():
            y += ROW
            length = max(2.0, figure / max(results[title].values()) * BARS)
            colour = "#1f6feb" if name == "brig" else "#afb8c1"
            shown = f"{figure:,.0f}" if figure >= 100 else f"{figure:.1f}" if unit == "ms" else f"{figure:.2f}"
            shapes.append(f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{name}</text>')
            shapes.append(f'<rect x="{LABELS}" y="{y - 13}" width="{length:.1f}" height="16" fill="{colour}"/>')
            shapes.append(f'<text x="{LABELS + length + 6:.1f}" y="{y}">{shown} {unit}</text>')
        y += ROW // 2
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 8}" font-family="sans-serif" font-size="13" fill="#1f2328">')
    print('<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>", sep="\n")


main()
