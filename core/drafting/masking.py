"""Masking likely personal details by their form. Names are found only where a phrase introduces them."""

import re
from collections.abc import Iterable

from nightforge.environment import scrub

_NAME = r"[A-Z\xc0-\xde](?:['\u2019][A-Z])?[^\W\d_A-Z]{1,20}(?:-?[A-Z][^\W\d_A-Z]{1,20})?"
_FULL_NAME = rf"{_NAME}(?: (?:van |von |de |der |[A-Z]\.? ){{0,2}}{_NAME}){{0,2}}"
_INTRODUCED = re.compile(
    rf"(?:(?i:\bmy (?:\w{{1,12}} )?name(?: is|'s)|\b(?:my|full|customer|patient|user) name:|^name:)"
    rf"|\b(?:Dear|Hi|Hello|Hey|Mrs?\.?|Ms\.?|Dr\.?|Miss)|(?i:\b(?:regards|sincerely|thanks|thank you|cheers|best),)"
    rf"|(?i:\b(?:i am|i['\u2019]m|this is|talking (?:to|with)|speaking (?:to|with)))"
    rf"(?= {_NAME} {_NAME}))\s{{1,3}}({_FULL_NAME})\b",
    re.MULTILINE,
)
_NO_NAMES = frozenset(
    str.split(
        "There Team All Everyone Sir Madam Customer Support World Again Can Could Do Does How What When Where Why Who "
        "Please Is Are My The This That We You It Not Very So But And Thanks Mr Mrs Ms Dr Miss"
    )
)
_STREETS = "Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane|Ln|Drive|Dr|Court|Ct|Place|Way|Terrace|Square"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_DATE = r"\d{1,4}[./-]\d{1,2}[./-]\d{1,4}|(?:\d{1,2} [A-Z][a-z]{2,8}|[A-Z][a-z]{2,8} \d{1,2}(?:\w\w)?),? \d{4}"
_FORMS = {
    "email": r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,5}",
    "secret": r"\b(?:(?:sk|pk|rk)[-_]|gh[pous]_|xox[abp]-|AKIA|AIza|eyJ)(?=[\w.-]{0,200}\d)[\w.-]{16,}"
    r"|(?i:\bpassword(?: is |: ?| ?= ?))(?P<secret_only>(?=\S{0,40}[\d!@#$%^&*_])\S{4,100})",
    "account": r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){3,7}(?: ?\d{1,3})?\b",
    "card": r"(?<![\d.])[2-6]\d{3}(?:[ -]?\d{4}[ -]?\d{4}[ -]?\d{4}|[ -]?\d{6}[ -]?\d{5})(?!\d)",
    "id": r"\b\d{3}-\d{2}-\d{4}\b|(?i:\b(?:passport|ssn|social security|licen[cs]e|tax id|account)"
    r"(?: (?:number|no\.?))?(?: is|:)? #?)(?P<id_only>(?=[A-Z]{0,3}\d)[A-Z\d-]{6,24})\b",
    "ip": rf"(?<![\d.]){_OCTET}(?:\.{_OCTET}){{3}}(?!\.?\d)",
    "phone": r"(?<![\w+])\+\d(?:[ .()-]{0,2}\d){7,14}(?!\d)"
    r"|(?<![\w.-])(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[.-]\d{4}(?!\d)"
    r"|(?<![\w.,:-])0[1-9]\d{0,3}(?:[ -]?\d){7,8}(?![\d:])"
    r"|(?i:\b(?:phone|tel|mobile|cell|call|text|reach)\b[a-z .:]{0,16})"
    r"(?P<phone_only>\(?\d(?:[ .()-]{0,2}\d){6,13})(?!\d)",
    "address": rf"\b\d{{1,5}}[A-Za-z]? (?:[A-Z\d][\w'-]{{1,20}} ){{1,3}}(?:{_STREETS})\b"
    r"(?:\.?,? (?:[A-Z][a-z]{1,20},? ){1,3}(?:[A-Z]{2} \d{5}|[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}))?",
    "date_of_birth": rf"(?i:\b(?:born(?: on)?|date of birth|birthday|dob)(?: is|:)? )(?P<date_of_birth_only>{_DATE})",
}
"""Where a form has a group `..._only`, the words before that group only announce the detail, and stay."""
_DETAIL = re.compile("|".join(f"(?P<{kind}>{form})" for kind, form in _FORMS.items()))


class Masker:
    """Masks the texts of one conversation. A name that one of them introduces is masked in all."""

    def __init__(self, texts: Iterable[str], public: str = "") -> None:
        """What stands in the `public` text, such as a support address in the system prompt, is no one's secret."""
        self._public, self.masked = public, 0
        names = {word for text in texts for name in _INTRODUCED.findall(text) for word in _name_words(name)}
        names -= set(re.findall(_NAME, public)) if names else set()
        either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        self._names = re.compile(rf"\b(?:{either})(?: (?:{either}))*\b") if names else None

    def __call__(self, text: str) -> str:
        text = _DETAIL.sub(self._mask, scrub(text.encode(errors="replace").decode()))
        if self._names:
            text, times = self._names.subn("[name]", text)
            self.masked += times
        return text

    def _mask(self, match: re.Match[str]) -> str:
        kind = match.lastgroup or ""
        detail = match.groupdict().get(f"{kind}_only") or match[0]
        if detail in self._public:
            return match[0]
        self.masked += 1
        return f"{match[0].removesuffix(detail)}[{kind.replace('_', ' ')}]"


def _name_words(name: str) -> list[str]:
    words = re.findall(_NAME, name)
    return [] if words[0] in _NO_NAMES - {"Mr", "Mrs", "Ms", "Dr", "Miss"} else [w for w in words if w not in _NO_NAMES]
