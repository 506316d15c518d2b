"""Check the built site for what Zensical lets pass.

Every page must be in the navigation, every file that a page links to or loads must exist, and no page may load
anything from another host. The argument is the folder that `scripts/docs` builds in.
"""

import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit


class AddressCollector(HTMLParser):
    """Collects the addresses in one page of HTML."""

    def __init__(self) -> None:
        super().__init__()
        self.linked: list[str] = []
        # Images, scripts and style sheets, which a browser fetches without a click.
        self.loaded: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        addresses = self.linked if tag == "a" else self.loaded
        for name, value in attrs:
            if name in ("href", "src") and value:
                addresses.append(value)


def address_problems(page: Path, site: Path) -> list[str]:
    addresses = AddressCollector()
    addresses.feed(page.read_text())
    page_name = page.relative_to(site)
    problems = []

    for address in addresses.loaded:
        if urlsplit(address).netloc:
            problems.append(f"{page_name} loads {address} from another host")

    for address in addresses.linked + addresses.loaded:
        parts = urlsplit(address)
        if parts.scheme or parts.netloc:
            continue
        folder = site if parts.path.startswith("/") else page.parent
        if not (folder / unquote(parts.path).lstrip("/")).exists():
            problems.append(f"{page_name} refers to {address}, which does not exist")
    return problems


def navigation_problems(manual: Path) -> list[str]:
    config = (manual / "zensical.toml").read_text()
    problems = []
    for page in sorted((manual / "pages").rglob("*.md")):
        page_name = page.relative_to(manual / "pages")
        if f'"{page_name}"' not in config:
            problems.append(f"{page_name} is missing from `nav` in docs/site/zensical.toml")
    return problems


def main() -> None:
    manual = Path(sys.argv[1])
    site = manual / "site"

    problems = navigation_problems(manual)
    for page in sorted(site.rglob("*.html")):
        problems += address_problems(page, site)
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
