"""Turning each kind of seam into steps on a timeline."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from itertools import chain
from threading import get_ident
from typing import Any

from fxwidgets.compat.pass_seams import Seam, SeamKind, ordered_passes
from fxwidgets.compat.patching import patch, patched
from fxwidgets.passes.timeline import PassRun, Timeline, holds

Function = Callable[..., Any]


class SeamPatcher:
    """Patches seams so that what this thread runs through them lands on a timeline."""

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
        }[seam.shape]
        if seam.shape is SeamKind.OBSERVER:
            patch(owner, "__exit__", partial(self._through, self._exit))
        patch(owner, name, partial(self._through, partial(observe, seam)))

    def _through(self, observe: Function, original: Function) -> Function:
        @wraps(original)
        def observed(*args: Any, **kwargs: Any) -> Any:
            inside = self._timeline.current
            if get_ident() != self._thread or (inside and inside.hides_inner):
                return original(*args, **kwargs)
            return observe(original, *args, **kwargs)

        return observed

    def _function(self, seam: Seam, run: Function, /, *args: Any, **kwargs: Any) -> Any:
        given = () if seam.shape is SeamKind.TRACER else (*args, *kwargs.values())
        graph = self._first_graph(given[:1])
        step = self._timeline.step(seam.path, seam.stage, graph, follows=seam.follows)
        with step as open_step:
            return self._taking(open_step, run(*args, **kwargs))

    def _pass_object(self, seam: Seam, run: Function, subject: Any, given: Any) -> Any:
        parent = self._timeline.current
        # A translation runs passes on the small graphs that stand for single operators.
        if parent and parent.latest.snapshot.dialect != seam.dialect:
            return run(subject, given)
        name, graph = type(subject).__name__, self._graph_in(given)
        with self._timeline.step(name, seam.stage, graph) as step:
            step.is_container = seam.is_container(subject)
            return self._taking(step, run(subject, given))

    def _manager(
        self, seam: Seam, run: Function, manager: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        timeline = self._timeline

        def observe(subject: Any, call: Function, given: Any) -> Any:
            name, graph = pass_name(subject), self._graph_in(given)
            with timeline.step(name, seam.stage, graph) as step:
                step.subject = subject
                return self._taking(step, call(given))

        def managed(_: Any) -> Any:
            with entries_through(manager, lambda p, g: observe(p, p, g), timeline):
                return run(manager, *args, **kwargs)

        given = next(iter((*args, *kwargs.values())), None)
        if self._graph_in(given) is None:
            return run(manager, *args, **kwargs)
        if timeline.current and timeline.current.subject is manager:
            return managed(given)
        return observe(manager, managed, given)

    def _taking(self, step: PassRun, result: Any) -> Any:
        """Note the graph in a pass's result as the one that the pass leaves."""
        graph = self._graph_in(result)
        if graph is not None and not step.inner:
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
        # Inductor also runs passes on the patterns that it is going to look for.
        if parent is None or parent.graph is graph or holds(parent.graph, graph):
            name, graph = observer.passname, self._first_graph([graph])
            self._observed[id(observer)] = self._timeline.begin(name, seam.stage, graph)
        return result

    def _exit(self, run: Function, observer: Any, *raised: Any) -> Any:
        if step := self._observed.pop(id(observer), None):
            self._timeline.end(step, raised[1])
        return run(observer, *raised)


@contextmanager
def entries_through(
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


def pass_name(subject: Any) -> str:
    """The name of a function, or of the class of any other callable."""
    if isinstance(subject, partial):
        return pass_name(subject.func)
    named = inspect.isroutine(subject) or isinstance(subject, type)
    return str(subject.__name__ if named else type(subject).__name__)
