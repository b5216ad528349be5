"""``dot`` as a script, for the pygraphviz wheel, which has no executable."""

import sys

if __name__ == "__main__":
    import pygraphviz

    graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
    sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
