"""Numbers as people read them."""

NOTHING = "-"


def figure(value: float | None, unit: str = "") -> str:
    """Three significant digits, and never an exponent."""
    if value is None:
        return NOTHING
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:,.{max(0, 2 - exponent)}f}{unit}"


def points(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.2f}"


def duration(seconds: float) -> str:
    if seconds >= 120:
        return figure(seconds / 60, " min")
    return figure(seconds, " s") if seconds >= 1 else figure(seconds * 1000, " ms")
