"""Runs each Python example in the given Markdown pages, in the seeded example shop."""

import re
import sys
import types
from importlib import import_module
from inspect import iscoroutinefunction
from pathlib import Path

import django
from asgiref.sync import async_to_sync
from django.core.management import call_command

#: A block that begins with a file's path is part of a site, which a test of its own builds.
SELF_CONTAINED = r"^```python\n(?!# \S+/\S+\.py\n)(.*?)^```"


def examples(page):
    text = page.read_text(encoding="utf-8")
    for found in re.finditer(SELF_CONTAINED, text, re.DOTALL | re.MULTILINE):
        # Padded, so that a traceback names the page's own line.
        yield "\n" * text.count("\n", 0, found.start(1)) + found[1]


def provide_django_tasks():
    """On Django 5.2, the backport stands in."""
    if django.VERSION < (6, 0):
        sys.modules["django.tasks"] = import_module("django_tasks")


def main(pages):
    provide_django_tasks()
    django.setup()
    from example_project.shop.management.commands.demo import Command

    call_command("migrate", verbosity=0)
    Command().seed()
    count = 0
    for page in pages:
        for source in examples(page):
            count += 1
            module = sys.modules[f"example_{count}"] = types.ModuleType(f"example_{count}")
            exec(compile(source, page, "exec"), vars(module))
            for name, test in vars(module).items():
                if name.startswith("test_"):
                    async_to_sync(test)() if iscoroutinefunction(test) else test()
    print(f"Ran {count} examples")


if __name__ == "__main__":
    main(map(Path, sys.argv[1:]))
