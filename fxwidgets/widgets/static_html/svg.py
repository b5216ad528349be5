"""Building the SVG of a static image, which is dark on white in any theme."""

from fxwidgets.widgets.static_html.markup import Markup, image, tag

INK, GRID, BLUE, AMBER, RED = "#30343b", "#e3e5e9", "#4c78a8", "#d99a1c", "#c2381f"


def picture(*shapes: str, width: int, height: int, description: str) -> Markup:
    whole = shape(
        "svg",
        shape("rect", width=width, height=height, rx=6, fill="white"),
        *shapes,
        xmlns="http://www.w3.org/2000/svg",
        width=width,
        height=height,
        fill=INK,
        font_family="sans-serif",
        font_size=12,
    )
    return image(whole.encode(errors="replace"), description)


def shape(name: str, *children: str, **attributes: object) -> Markup:
    written = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
    return tag(name, "", *children, **written)


def text(words: str, x: float, y: float, anchor: str, **attributes: object) -> Markup:
    """XML forbids control characters, so they are left out."""
    shown = "".join(filter(str.isprintable, words))
    return shape("text", shown, x=x, y=y, text_anchor=anchor, **attributes)
