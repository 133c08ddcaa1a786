"""Runs a script on an agentloop whose every sentence, docstring and label is another."""

import ast
import gc
import re
import runpy
import sys
from importlib.machinery import SourceFileLoader

# Their text is for databases, providers, the sandbox and developers, and is never compared.
SPARED = re.compile(r"agentloop\.(testing|stores|adapters|tracing|code\.prelude)")
WORDS = re.compile(r"(?<=[A-Za-z]{2}) (?=[a-z]{2})")
LABEL = re.compile(r"(?!Args|Action|Thought|Observation)[A-Z][a-z]+:|\[\.\.\.\]")


class Reword(ast.NodeTransformer):
    def visit_Call(self, node):
        is_code = ast.unparse(node.func).startswith(("re.", "session.feed_run"))
        return node if is_code else self.generic_visit(node)

    def visit_Constant(self, node):
        if isinstance(text := node.value, str):
            node.value = f"Now {text}" if LABEL.fullmatch(text) else WORDS.sub(" um ", text)
        return node


def get_code(loader, name, usual=SourceFileLoader.get_code):
    if not name.startswith("agentloop.") or SPARED.match(name):
        return usual(loader, name)
    return compile(Reword().visit(ast.parse(loader.get_source(name))), loader.path, "exec")


if __name__ == "__main__":
    gc.disable()
    SourceFileLoader.get_code = get_code
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    gc.freeze()  # so that the exit does not search the SDK
