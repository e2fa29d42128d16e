"""The import rules of filefeed-internals(7)."""

import ast
from graphlib import TopologicalSorter

import pytest

from support.files import PROJECT_ROOT

LIBRARY_DIRECTORY = PROJECT_ROOT / "lib"
WATCH_BASE = ["settings", "location", "encoding", "position", "field_table", "batch"]
WATCH_STAGES = ["discovery", "reading", "interpreters", "storage"]
INGEST_BASE = ["errors", "config_file", "settings", "filesystem", "locks", "model"]

# For each stage of a package, the other stages of that package that it may import.
ALLOWED_STAGES = {
    "index": {
        "format": [],
        **{stage: ["format"] for stage in ["settings", "content", "split", "sql"]},
        **{stage: ["format", "settings"] for stage in ["tree", "delta"]},
        "scan": ["format", "settings", "tree", "delta", "content"],
        "diff": ["format", "settings", "tree", "delta", "scan", "sql"],
    },
    "watch": {
        **{stage: [] for stage in ["encoding", "location", "position", "field_table"]},
        "batch": ["position", "field_table"],
        "settings": ["encoding", "location"],
        **dict.fromkeys(WATCH_STAGES, WATCH_BASE),
        "tracking": [*WATCH_BASE, "discovery", "reading"],
        "sources": [*WATCH_BASE, "discovery", "reading", "tracking", "interpreters"],
        "service": [*WATCH_BASE, *WATCH_STAGES, "tracking", "sources"],
    },
    "ingest": {
        **dict.fromkeys([*INGEST_BASE, "sources", "parser", "routing", "results"], INGEST_BASE),
        "repository": [*INGEST_BASE, "parser"],
        "service": [*INGEST_BASE, "sources", "parser", "repository", "routing", "results"],
    },
}


def get_module_name(path):
    parts = path.relative_to(LIBRARY_DIRECTORY).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


SYNTAX_TREES = {
    get_module_name(path): ast.parse(path.read_text())
    for path in sorted(LIBRARY_DIRECTORY.glob("filefeed/**/*.py"))
}


def find_imported_modules(module_name):
    """Return the filefeed modules that `module_name` imports, inside functions too."""
    imported_names = set()
    for node in ast.walk(SYNTAX_TREES[module_name]):
        if isinstance(node, ast.Import):
            imported_names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module_name} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                imported_names.add(submodule if submodule in SYNTAX_TREES else node.module)
    return {name for name in imported_names if name.startswith("filefeed.")}


def is_import_allowed(importer, imported):
    importer_package, importer_stage, *importer_rest = [*importer.split(".")[1:], "", ""]
    imported_package, imported_stage, *imported_rest = [*imported.split(".")[1:], "", ""]
    if imported_package == "core":
        return True
    if importer_package == "commands":
        return imported_package != "commands"
    if imported_package != importer_package:
        return False
    if {importer_rest[0], imported_rest[0]} == {"ocfl", "doms"}:
        return False
    return imported_stage in [importer_stage, *ALLOWED_STAGES[importer_package][importer_stage]]


@pytest.mark.parametrize("package", ["commands", "core", "index", "watch", "ingest"])
def test_modules_import_only_allowed_stages(package):
    importers = [name for name in SYNTAX_TREES if name.startswith(f"filefeed.{package}.")]
    assert importers
    forbidden_imports = [
        f"{importer} imports {imported}"
        for importer in importers
        for imported in find_imported_modules(importer)
        if not is_import_allowed(importer, imported)
    ]
    assert forbidden_imports == []


def test_package_has_no_other_top_level_modules():
    top_level_names = {name.split(".")[1] for name in SYNTAX_TREES if "." in name}
    assert top_level_names == {"commands", "core", *ALLOWED_STAGES}


def test_imports_have_no_cycle():
    graph = {name: find_imported_modules(name) for name in SYNTAX_TREES}
    assert set(TopologicalSorter(graph).static_order()) == set(SYNTAX_TREES)


def test_only_commands_and_settings_read_arguments():
    for module_name, syntax_tree in SYNTAX_TREES.items():
        if any(
            isinstance(node, ast.alias) and node.name == "Arguments"
            for node in ast.walk(syntax_tree)
        ):
            assert module_name.split(".")[1] in ("commands", "core") or module_name.endswith(
                ".settings"
            )


def test_every_module_has_a_docstring():
    assert [name for name, tree in SYNTAX_TREES.items() if not ast.get_docstring(tree)] == []
