"""Rules of the package's layout that its import contracts cannot state."""

import ast
from pathlib import Path

import oocml

PACKAGE = Path(oocml.__file__).parent
NODES = {
    path.relative_to(PACKAGE).as_posix(): list(ast.walk(ast.parse(path.read_bytes())))
    for path in PACKAGE.rglob("*.py")
}


def test_the_private_names_of_loaders_and_views_stay_in_their_modules():
    loader = oocml.DataLoader([1, 2])
    private = {name for name in (*dir(loader), *dir(loader.data)) if name[0] == "_" != name[1]}
    assert "_source" in private
    uses = [
        f"{path}:{node.lineno} {ast.unparse(node)}"
        for path, nodes in NODES.items()
        if not path.startswith(("loading/loader.py", "views/view.py", "sklearn_private/"))
        for node in nodes
        if isinstance(node, ast.Attribute) and node.attr in private
        if ast.unparse(node.value) not in ("self", "super()")
    ]
    assert uses == []


def test_one_module_makes_temporary_files():
    importers = {
        path
        for path, nodes in NODES.items()
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom) and "tempfile" in ast.unparse(node)
    }
    assert importers == {"sources/staging/scratch.py"}
