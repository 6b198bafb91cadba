"""MkDocs hooks that let the same Markdown read well on GitHub and on the site."""

import ast
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
FROM_THE_ROOT = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}
# Each pattern of a link's target in the repository, with its target on the site.
TARGETS = {
    r"docs/": "",
    r"(\.\./)?README\.md": "index.md",
    r"(\.\./)?CHANGELOG\.md": "changelog.md",
    r"(?:\.\./)?examples/(\w+)\.py": r"examples.md#\1py",
}


def on_config(config):
    """Render `math` blocks as MathML, which browsers draw without a script."""
    fence = {"name": "math", "class": "math", "format": _formula}
    config.mdx_configs.setdefault("pymdownx.superfences", {})["custom_fences"] = [fence]


def on_files(files, config):
    pages = {page: (ROOT / name).read_text("utf-8") for page, name in FROM_THE_ROOT.items()}
    for page, text in (pages | {"examples.md": _examples()}).items():
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown, **_):
    for pattern, target in TARGETS.items():
        markdown = re.sub(rf"\]\({pattern}", f"]({target}", markdown)
    # In a table, GitHub needs a bar escaped even within code, where the site would show the escape.
    return re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)


def _formula(source, *_, **__):
    return f'<div class="formula">{convert(source, display="block")}</div>'


def _examples():
    """One page with the source of each example, under the first paragraph of its docstring."""
    parts = ["# Examples", "These scripts are in `examples/`. Each draws a picture of its result."]
    for path in sorted(ROOT.glob("examples/*.py")):
        source = path.read_text("utf-8")
        summary = ast.get_docstring(ast.parse(source)).partition("\n\n")[0]
        parts += [f"## {path.name}", summary, f"```python\n{source}```"]
    return "\n\n".join(parts)
