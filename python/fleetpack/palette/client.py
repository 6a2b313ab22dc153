"""Lists Palette's edge hosts: all of them, or none."""

from contextlib import closing
from urllib.parse import quote

from fleetpack.kinds.lenient import mapping_at, text_at
from fleetpack.model.edge_hosts import EdgeHost, HostListing
from fleetpack.palette.replies import PaletteError, read_host, read_page
from fleetpack.palette.session import Limits, Session, read_credentials
from fleetpack.support.fields import Json
from fleetpack.support.redaction import redact

_PAGE_SIZE = 50  # Palette refuses more
_LISTING_ATTEMPTS = 3
_TAG_FILTER = {
    "property": "tags",
    "type": "string",
    "condition": {
        "string": {"operator": "eq", "match": {"conjunction": "or", "values": ["palette.ai:true"]}}
    },
}
_SEARCH = {
    "filter": {
        "conjunction": "and",
        "filterGroups": [{"conjunction": "and", "filters": [_TAG_FILTER]}],
    },
    "sort": [],
}


def list_hosts(secret_json: bytes, limits: Limits | None = None) -> HostListing:
    """Return all hosts. A fault of Palette or of the Secret gives a failed listing."""
    try:
        with closing(Session(read_credentials(secret_json), limits or Limits())) as session:
            items = _complete_list(session)
            return HostListing(tuple(_host(session, items[uid]) for uid in sorted(items)))
    except PaletteError as error:
        return HostListing(failure_reason=error.reason, failure_message=redact(str(error)))
    except UnicodeError:
        message = "No request can be made from hostUrl and Palette's reply: check hostUrl."
        return HostListing(failure_reason="InvalidSecret", failure_message=message)


def _complete_list(session: Session) -> dict[str, Json]:
    for _ in range(_LISTING_ATTEMPTS):
        if (items := _walk_pages(session)) is not None:
            return items
    message = f"Palette's pages did not add up to its own count in {_LISTING_ATTEMPTS} tries."
    raise PaletteError("IncompleteList", message)


def _walk_pages(session: Session) -> dict[str, Json] | None:
    """Return the hosts of all pages by UID, or None if some may be missing.

    Rows shift between pages when a host is added or removed meanwhile.
    """
    items: dict[str, Json] = {}
    totals = set()
    query: Json = {"limit": _PAGE_SIZE}
    while True:
        page = read_page(session.call("POST", "/v1/dashboard/edgehosts/search", query, _SEARCH))
        known = len(items)
        items |= page.items
        totals.add(page.total)
        if not page.next_token:
            return items if totals <= {None, len(items)} else None
        if len(items) == known:
            return None  # going round in circles
        query["continue"] = page.next_token


def _host(session: Session, item: Json) -> EdgeHost:
    host = read_host(item)
    wanted = host.tags.get("palette.ai") == "true" and host.state != "unpaired"
    if not wanted or mapping_at(item, "spec", "device"):
        return host
    whole = session.call("GET", f"/v1/edgehosts/{quote(host.uid, safe='')}")
    if text_at(whole, "metadata", "uid") not in ("", host.uid):
        raise PaletteError("InvalidReply", f"Palette answered for another host than {host.uid}.")
    return read_host(item | {"spec": mapping_at(whole, "spec")})
