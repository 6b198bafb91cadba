"""Draw the tutorial's pictures, by running its code in the folder that holds them.

python docs/site/pictures.py
"""

import re
from contextlib import chdir
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent

if __name__ == "__main__":
    page, names = DOCS / "tutorial.md", {}
    with chdir(DOCS / "images" / "tutorial"):
        for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            exec(compile(block, str(page), "exec"), names)
