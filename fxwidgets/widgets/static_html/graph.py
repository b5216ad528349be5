"""A graph as a still picture."""

import graphviz

from fxwidgets.widgets.graph.layout import LayoutError, render
from fxwidgets.widgets.static_html.markup import Markup, image, prose, tag

MAX_BYTES = 150_000


def graph_html(graph: graphviz.Digraph) -> Markup:
    try:
        svg = render(graph.source, "svg")
    except LayoutError as error:
        return tag("div", "quiet", prose(str(error)))
    if len(svg) > MAX_BYTES:
        return tag("div", "quiet", "Left out: a graph too large to save.")
    return image(svg, "The graph, with most modules collapsed")
