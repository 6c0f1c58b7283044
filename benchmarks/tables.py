"""Print figures as a Markdown table that also reads well in a terminal."""


def print_table(title, header, rows):
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for first, *rest in cells:
        padded = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        print(f"| {' | '.join(padded)} |", flush=True)


def ratio(part, whole):
    return f"{part / whole:.2f}x" if whole else "-"


def share(part, whole):
    return f"{part / whole:.1%}" if whole else "-"
