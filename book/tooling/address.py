"""Set the repository's address in _config.yml, and in every notebook's install cell.

Run as ``python -m tooling.address URL [--branch NAME]``.
"""

import json
import re
import sys

import typer

from iclab.core.files import write_atomically
from tooling import notebooks
from tooling.layout import Address, Book, BookError


def main(url: str, branch: str | None = None) -> None:
    """Install cells then use `url`, and Colab buttons open the notebooks on its `branch`.

    The branch is by default the one that `url` names, or else main.
    """
    try:
        url, named = Address.parse(url)
    except BookError as error:
        sys.exit(f"Error: {error}")
    branch = branch or named or "main"
    path = Book().root / "_config.yml"
    # A YAML library would drop the file's comments. A JSON string is also a YAML string.
    setting = f"repository:\n  url: {json.dumps(url)}\n  branch: {json.dumps(branch)}\n"
    config, found = re.subn(
        r"(?m)^repository:\n(  .*\n)+", lambda _: setting, path.read_text("utf-8")
    )
    if found != 1:
        raise BookError(f"{path} must have one section `repository`")
    write_atomically(path, config.encode())
    notebooks.main()
    print(f"The address is {url}, on the branch {branch}.")
    if not Book().colab_url(Book().chapters[0]):
        print("Colab opens notebooks only from GitHub, so the site will have no Colab buttons.")


if __name__ == "__main__":
    typer.run(main)
