"""The manual's recipes for task queues, in the real workers."""

from tests.support.run_examples import examples
from tests.support.servers import ROOT


def recipe(library):
    [source] = [text for text in examples(ROOT / "docs/python.md") if f"from {library} " in text]
    return source
