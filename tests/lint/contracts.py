"""import-linter reads only .py files. These contracts, for `.importlinter`, read Cython too."""

import re
from importlib.util import find_spec
from pathlib import Path

from importlinter.contracts.acyclic_siblings import AcyclicSiblingsContract
from importlinter.contracts.forbidden import ForbiddenContract
from importlinter.contracts.layers import LayersContract

IMPORT = re.compile(r"^[ \t]*(?:from ([\w.]+) )?c?import (\([^)]*\)|.*)", re.MULTILINE)


def cython_sources(packages):
    for package in packages:
        (folder,) = map(Path, find_spec(package).submodule_search_locations)
        for path in [*folder.rglob("*.pyx"), *folder.rglob("*.pxd")]:
            yield ".".join([package, *path.relative_to(folder).with_suffix("").parts]), path


def imports_of(text, importer):
    """Yields each line's number and text, with every dotted name that it may mean as a module."""
    for found in IMPORT.finditer(text):
        origin = found[1] or ""
        if dots := len(origin) - len(origin.lstrip(".")):
            origin = ".".join(filter(None, [*importer.split(".")[:-dots], origin[dots:]]))
        for name in re.findall(r"([\w.]+)(?: as \w+)?", re.sub(r"#.*", "", found[2])):
            candidates = [f"{origin}.{name}", origin] if origin else [name]
            yield text.count("\n", 0, found.start()) + 1, found[0], candidates


class WithCython:
    def check(self, graph, verbose, **options):
        sources = list(cython_sources(self.session_options["root_packages"]))
        for module, _ in sources:
            graph.add_module(module)
        modules = graph.modules
        for importer, path in sources:
            for number, line, candidates in imports_of(path.read_text(), importer):
                if imported := next((name for name in candidates if name in modules), None):
                    graph.add_import(
                        importer=importer, imported=imported, line_number=number, line_contents=line
                    )
        return super().check(graph, verbose, **options)


class Layers(WithCython, LayersContract):
    pass


class Forbidden(WithCython, ForbiddenContract):
    pass


class Acyclic(WithCython, AcyclicSiblingsContract):
    pass
