"""Turning each kind of seam into steps on a timeline."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial, wraps
from itertools import chain
from textwrap import shorten
from threading import get_ident
from typing import Any

from fxwidgets.compat.pass_seams import Seam, SeamKind, ordered_passes, rewrite_of
from fxwidgets.compat.patching import patch, patched
from fxwidgets.passes.timeline import PassRun, Timeline, has_subgraph

MAX_DOC = 300

Function = Callable[..., Any]


class SeamPatcher:
    """Patches seams to record on a timeline the passes that this thread runs."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._thread = get_ident()
        self._observed: dict[int, PassRun] = {}

    def install(self, seam: Seam) -> None:
        """Patch ``seam`` until the enclosing patch scope ends."""
        owner, name = seam.find()
        observe = {
            SeamKind.FUNCTION: self._function,
            SeamKind.TRACER: self._function,
            SeamKind.PASS_OBJECT: self._pass_object,
            SeamKind.MANAGER: self._manager,
            SeamKind.OBSERVER: self._enter,
            SeamKind.RULE: self._rule,
        }[seam.kind]
        if seam.kind is SeamKind.OBSERVER:
            patch(owner, "__exit__", partial(self._wrap, self._exit))
        patch(owner, name, partial(self._wrap, partial(observe, seam)))

    def _wrap(self, observe: Function, original: Function) -> Function:
        @wraps(original)
        def observed(*args: Any, **kwargs: Any) -> Any:
            inside = self._timeline.current
            if get_ident() != self._thread or (inside and inside.hides_nested):
                return original(*args, **kwargs)
            return observe(original, *args, **kwargs)

        return observed

    def _function(self, seam: Seam, run: Function, /, *args: Any, **kwargs: Any) -> Any:
        given = () if seam.kind is SeamKind.TRACER else (*args, *kwargs.values())
        graph = self._first_graph(given[:1])
        timeline = self._timeline
        with timeline.step(seam.path, seam.stage, graph, follows=seam.follows) as step:
            step.doc, step.hides_nested = pass_doc(run), seam.hides_nested
            return self._note_result(step, run(*args, **kwargs))

    def _pass_object(self, seam: Seam, run: Function, pass_: Any, given: Any) -> Any:
        parent = self._timeline.current
        if seam.within and not (parent and parent.stage in seam.within):
            return run(pass_, given)
        # ONNX translation also runs passes on the small graphs of single operators.
        if parent and parent.latest.snapshot.dialect != seam.dialect:
            return run(pass_, given)
        name, graph = type(pass_).__name__, self._graph_in(given)
        with self._timeline.step(name, seam.stage, graph) as step:
            step.is_container, step.doc = seam.is_container(pass_), pass_doc(pass_)
            step.hides_nested = seam.hides_nested
            return self._note_result(step, run(pass_, given))

    def _manager(
        self, seam: Seam, run: Function, manager: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        timeline = self._timeline

        def observe(pass_: Any, call: Function, given: Any) -> Any:
            name, graph = pass_name(pass_), self._graph_in(given)
            with timeline.step(name, seam.stage, graph) as step:
                step.pass_, step.doc = pass_, pass_doc(pass_)
                return self._note_result(step, call(given))

        def managed(_: Any) -> Any:
            with intercepting(manager, lambda p, g: observe(p, p, g), timeline):
                return run(manager, *args, **kwargs)

        given = next(iter((*args, *kwargs.values())), None)
        if self._graph_in(given) is None:
            return run(manager, *args, **kwargs)
        if timeline.current and timeline.current.pass_ is manager:
            return managed(given)
        return observe(manager, managed, given)

    def _rule(
        self, seam: Seam, run: Function, rule: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        result = run(rule, *args, **kwargs)
        if result is not None:
            self._timeline.memory.note_rewrite(*rewrite_of(rule, result))
        return result

    def _note_result(self, step: PassRun, result: Any) -> Any:
        """Take the graph in a pass's result as its output, and return the result."""
        graph = self._graph_in(result)
        if graph is not None and not step.on_subgraph:
            step.graph = graph
        return result

    def _graph_in(self, value: Any) -> Any:
        """The graph in a pass's argument or result, if there is one."""
        first = value[0] if isinstance(value, tuple) and value else None
        held = (getattr(value, name, None) for name in ("gm", "graph_module", "model"))
        return self._first_graph(chain((value, first), held))

    def _first_graph(self, values: Iterable[Any]) -> Any:
        graphs = (f.find(value) for value in values for f in self._timeline.formats)
        return next((graph for graph in graphs if graph is not None), None)

    def _enter(self, seam: Seam, run: Function, observer: Any) -> Any:
        result = run(observer)
        parent, graph = self._timeline.current, observer.gm
        # Inductor also runs passes on the graphs of its search patterns.
        if parent is None or parent.graph is graph or has_subgraph(parent.graph, graph):
            name, graph = observer.passname, self._first_graph([graph])
            self._observed[id(observer)] = self._timeline.begin(name, seam.stage, graph)
        return result

    def _exit(self, run: Function, observer: Any, *raised: Any) -> Any:
        if step := self._observed.pop(id(observer), None):
            self._timeline.end(step, raised[1])
        return run(observer, *raised)


@contextmanager
def intercepting(
    manager: Any, run: Callable[[Any, Any], Any], timeline: Timeline
) -> Iterator[None]:
    """Inside the block, a pass manager calls ``run(entry, graph)`` for each entry.

    Patching ``PassBase.__call__`` would miss the entries that are plain functions.
    """

    def wrapped(entry: Any) -> Any:
        if getattr(entry, "timeline", None) is timeline:
            return entry

        def call(graph: Any) -> Any:
            return run(entry, graph)

        call.__name__ = pass_name(entry)  # The manager names a failing pass by this.
        vars(call)["timeline"] = timeline
        return call

    entries = [*map(wrapped, ordered_passes(manager))]
    with patched(manager, "passes", lambda _: entries):
        yield


def pass_name(pass_: Any) -> str:
    """The name of a function, or of the class of any other callable."""
    if isinstance(pass_, partial):
        return pass_name(pass_.func)
    named = inspect.isroutine(pass_) or isinstance(pass_, type)
    return str(pass_.__name__ if named else type(pass_).__name__)


def pass_doc(pass_: Any) -> str | None:
    """The first sentence of a pass's own docstring, and not of its base class's."""
    if isinstance(pass_, partial):
        return pass_doc(pass_.func)
    named = inspect.isroutine(pass_) or isinstance(pass_, type)
    doc = (pass_ if named else type(pass_)).__doc__
    return _first_sentence(doc) if isinstance(doc, str) else None


@lru_cache(maxsize=256)
def _first_sentence(doc: str) -> str | None:
    paragraph = " ".join(inspect.cleandoc(doc).partition("\n\n")[0].split())
    return shorten(re.split(r"(?<=[.!?]) (?=[A-Z])", paragraph)[0], MAX_DOC) or None
