"""The names that logs give their columns."""

import re
from functools import lru_cache

_ID = "(ids?|idx|code|key|no|nr|num|number|ref|uuid|guid|hash)"
_USER = (
    "(user|customer|cust|client|member|account|buyer|shopper|household|reviewer|listener|viewer|reader|player|person"
    "|profile)"
)
_VISITOR = "(visitor|session|usersession|anonymous|userpseudo|cookie|device|playlist)"
_ITEM = (
    "(item|product|prod|stock|article|movie|film|video|show|anime|song|track|book|game|app|business|place|venue"
    "|location|poi|recipe|course|content|post|news|listing|lineitem)"
)
_MAKER = "(artist|album)"
_BASKET = "(order|invoice|basket|receipt|transaction|checkout|cart)"
_HAPPENING = "(event|invoice|order|purchase|transaction|review|rating|visit|view|click|play|sale|interaction)"

# For each role, patterns from the most telling to the least.
_PATTERNS = {
    "user": [f"{_USER}(unique)?{_ID}|uid", _USER, f"{_USER}?(name|email)(?<!^name)", f"{_VISITOR}{_ID}?"],
    "item": [
        f"{_ITEM}{_ID}|iid",
        f"({_ITEM}|variant)?(sku|asin|isbn|ean|upc)(13|{_ID})?",
        f"(?!location){_ITEM}",
        f"{_MAKER}{_ID}",
        f"{_ITEM}(name|title)|{_MAKER}(name)?|title",
        f"{_ITEM}description",
    ],
    "rating": [f"({_ITEM}|user|review|star)?ratings?|stars|overall", "(review)?score|liked?|label|clicked"],
    "weight": [
        f"({_ITEM}|order)?(quantity|qty)(ordered|sold|purchased)?|units",
        "weight|(play|view|click|listen|purchase)?counts?|plays|views|clicks|listens|purchases",
        "hours(played)?|playtime|amount",
    ],
    "time": [
        f"{_HAPPENING}?(timestamp|datetime)(utc|ms)?|ts|unix{_HAPPENING}?time",
        f"{_HAPPENING}?date|dateof{_HAPPENING}|tdat",
        f"{_HAPPENING}?time|(created|ordered|purchased|played|viewed|rated|clicked|watched|occurred)(at|on)",
        "day|when|created",
    ],
    "title": [f"{_ITEM}?title", f"({_ITEM}|{_MAKER})name", f"{_ITEM}?description", f"(?!location){_ITEM}"],
    "event": [f"{_HAPPENING}(type|name)|event|action|behaviou?r(type)?|feedbacktype", "type|(order)?status"],
    "basket": [f"{_BASKET}{_ID}", "invoice|basket|receipt|order"],
}
ROLES = tuple(_PATTERNS)
TIME_OF_DAY = re.compile(f"{_HAPPENING}?time(ofday)?")  # which may stand beside a column of dates
EVENT_VALUE = re.compile("(event)?value")  # a rating in some kinds of event, and a price or a duration in others
REVIEW_TEXT = re.compile("(review)?(text|body)|review|comment|helpful.*")


def plain(name: str) -> str:
    """A name without case, spaces, punctuation, a unit in brackets, or RecBole's type suffix."""
    return re.sub(r":(token|float)(_seq)?\s*$|(?<=\w)\s*\(.*\)\s*$|[\W_]", "", name.casefold())


@lru_cache(maxsize=4096)
def name_fit(name: str, role: str) -> int | None:
    """How well a name fits a role, 0 being best, or None if it does not."""
    name = plain(name)
    return next((place for place, pattern in enumerate(_PATTERNS[role]) if re.fullmatch(pattern, name)), None)
