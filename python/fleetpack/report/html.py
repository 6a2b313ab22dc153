"""Fills the HTML templates in `templates/`, in which users' text stays text.

Jinja2 escapes every value. Before that, each string loses its secrets and control characters, as
it does in every other output.
"""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fleetpack.report.document import printable, spans


def fill_template(name: str, **values: object) -> str:
    """Return the template `name` with `values` filled in, as ASCII.

    ASCII comes through any locale and any shell's redirection unharmed.
    """
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_cleaned,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"spans": spans, "kind": lambda block: type(block).__name__}
    page = environment.get_template(name).render(values)
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _cleaned(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
