"""A run as a Markdown table, and as the chart of docs/performance.md."""

import math

from harness import Row

COLOURS = {"nginx": "#8a8f98", "ferrodex": "#c8551b", "codex-relay": "#4d8b7d", "opencodex": "#5a6fb5"}


def show(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"
    return str(value)


def table(rows: list[Row], names: list[str]) -> str:
    figures: dict[tuple[str, ...], dict[str, str]] = {}
    notes = []
    for row in rows:
        cells = {
            key: show(value) for key, value in row.items() if key.endswith(("_ms", "_kb", "_mb", "_request", "_event"))
        }
        if "sent" in row:
            cells["verified"] = f"{row['ok']}/{row['sent']}"
        for metric, cell in cells.items():
            figures.setdefault((row["mode"], row["workload"], metric), {})[row["target"]] = cell
        faults, upstream = list(row.get("errors", [])), row.get("upstream")
        if upstream and upstream["blobs_seen"] < upstream["blobs_sent"]:
            faults.append(f"forwarded {upstream['blobs_seen']} of {upstream['blobs_sent']} reasoning blobs")
        notes += [f"{row['target']}, {row['mode']}, {row['workload']}: {fault}" for fault in faults]
    lines = [["mode", "workload", "metric", *names]]
    lines += [[*key, *(cells.get(name, "-") for name in names)] for key, cells in figures.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    padded = [" | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) for line in lines]
    return "\n".join([f"| {line} |" for line in padded] + notes)


def chart(rows: list[Row]) -> str:
    """CPU per translated request as bars on a log scale, in SVG."""

    def x(ms: float) -> int:
        return round(170 + 105 * math.log10(ms / 0.01))

    shapes, y = ['<text x="12" y="22" font-weight="bold">CPU per request, translated to Chat Completions</text>'], 40
    for workload in ("30KB", "1MB", "10MB"):
        shapes.append(f'<text x="12" y="{y + 12}" font-weight="bold">{workload}</text>')
        for row in rows:
            if (row["workload"], row["mode"]) == (workload, "translate") and (ms := row.get("cpu_ms_per_request")):
                shapes += [
                    f'<text x="162" y="{y + 12}" text-anchor="end">{row["target"]}</text>',
                    f'<rect x="170" y="{y}" width="{x(ms) - 170}" height="15" fill="{COLOURS[row["target"]]}"/>',
                    f'<text x="{x(ms) + 6}" y="{y + 12}">{show(ms)} ms</text>',
                ]
                y += 19
        y += 12
    shapes.append(f'<text x="170" y="{y + 6}" fill="#666">Log scale, from 0.01 ms. Shorter is better.</text>')
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 {y + 18}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"])
