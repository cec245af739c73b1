"""Values as people write them, each turned into the one form that the notebooks read."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal

_TYPES = {
    **dict.fromkeys(["float16", "fp16", "f16", "half"], "float16"),
    **dict.fromkeys(["bfloat16", "bf16"], "bfloat16"),
    **dict.fromkeys(["float32", "fp32", "f32", "single", "float"], "float32"),
    **dict.fromkeys(["float64", "fp64", "f64", "double"], "float64"),
    **{
        spelling: f"{u}int{bits}"
        for u in ("", "u")
        for bits in (8, 16, 32, 64)
        for spelling in (f"{u}int{bits}", f"{u or 'i'}{bits}")
    },
    "bool": "bool",
}
_FLOAT8 = dict.fromkeys(["float8_e4m3fn", "float8_e4m3", "e4m3", "fp8"], "float8_e4m3fn")
_TERM = re.compile(r"(?:(\d+)\s*(?:\*|[x×](?=\s*\()))?\s*+(?:\((.*)\)|([^()]+))")
_LENGTH = re.compile(r"([1-9]\d{0,11})(?:\s*\.\.\s*(\d{1,12})(?:\s+by\s+([1-9]\d*))?)?")
_PAIR = re.compile(r"[(\[]?\s*(0|[1-9]\d*)\s*[,;x×]\s*(0|[1-9]\d*)\s*[)\]]?")
_THOUSANDS = re.compile(r"(?<!\d)\d{1,3},\d{3}(?!\d)")
MOST_INPUTS = 10_000


def plain(text: str) -> str:
    """A name without its letter case, spaces and dashes."""
    return re.sub(r"[\s\ufeff_-]", "", text).casefold()


def one_of(choices: Mapping[str, str]) -> Callable[[str], str]:
    known = {plain(spelling): value for spelling, value in choices.items()}

    def chosen(text: str) -> str:
        if plain(text) not in known:
            raise ValueError(f"{text!r} is not one of {', '.join(dict.fromkeys(known.values()))}")
        return known[plain(text)]

    return chosen


def dtype_among(*names: str) -> Callable[[str], str]:
    """With no names, any type but an 8-bit float."""
    named = {spelling: name for spelling, name in (_TYPES | _FLOAT8).items() if name in names}
    choose = one_of(named or _TYPES)
    return lambda text: choose(re.sub(r"^\s*(np|numpy|torch|cupy)\.", "", text))


def whole(least: int) -> Callable[[str], str]:
    def number(text: str) -> str:
        text = text.replace("−", "-")
        if re.fullmatch(r"\d{1,3}[.,]\d{3}", text):
            raise ValueError(f"{text!r} may be thousands or a fraction; write it with no separator")
        if re.fullmatch(r"\d{1,3}([ \xa0\u202f'_]\d{3})+|\d{1,3}([.,]\d{3}){2,}", text):
            text = re.sub(r"\D", "", text)
        is_number = re.fullmatch(r"[+-]?\d{1,18}([.,]\d*)?(e[+-]?\d\d?)?", text, re.IGNORECASE)
        value = Decimal(text.replace(",", ".")) if is_number else None
        if value is None or value != int(value) or value < least:
            raise ValueError(f"{text!r} is not a whole number from {least} up")
        return str(int(value))

    return number


def for_both_axes(least: int) -> Callable[[str], str]:
    """A convolution's stride, padding or dilation: `1`, or `(1, 1)` as PyTorch prints it."""

    def number(text: str) -> str:
        pair = _PAIR.fullmatch(text)
        if not pair or int(pair[2]) < least:  # A stride of `2,0` can only have a decimal comma.
            return whole(least)(text)
        if pair[1] != pair[2]:
            raise ValueError(
                f"{text!r} reads as a height and a width that differ; a case has one whole "
                "number for both"
            )
        return whole(least)(pair[1])

    return number


def may_have_thousands(listed: str) -> bool:
    """In `16,384 x 128` or `16,384, 128`, something other than a bare comma separates items."""
    return bool(_THOUSANDS.search(listed) and re.search(r"[;x×]|,[^\S\r\n]+\d", listed))


def shapes(text: str, rank: int | None = None) -> str:
    """Such as `32x128`, or `(1, 90, 64) + 4 * (1, 8..32 by 8, 64)`.

    A known `rank` settles what the commas of `(1, 3,224,224)` mean.
    """
    terms, inputs = [], 0
    for term in text.lower().replace("[", "(").replace("]", ")").split("+"):
        match = _TERM.fullmatch(term.strip())
        listed = (match[2] or match[3] or "").strip().removesuffix(",") if match else ""
        parts = [part.strip() for part in re.split(r"[,;x×]", listed)]
        lengths = [_LENGTH.fullmatch(part) for part in parts]
        if not match or not all(n and int(n[1]) <= int(n[2] or n[1]) for n in lengths):
            raise ValueError(
                f"{term.strip()!r} is not a shape such as 32x128 or (32, 128), "
                "with no zeros or thousands separators"
            )
        if match[3] and len(parts) == 1 and match[1]:
            raise ValueError(f"{term.strip()!r} may be a shape or a count; write 4x8 or 4 * (8,)")
        if match[3] and re.fullmatch(r"\d{1,3}(,\d{3})+", listed):
            raise ValueError(f"{listed!r} may be one number or a shape; put a shape in brackets")
        if may_have_thousands(listed) and listed.count(",") + 1 != rank:
            raise ValueError(
                f"a comma in {term.strip()!r} may separate thousands or lengths; write numbers "
                "with no separator, and the same thing between all lengths"
            )
        inputs += (count := int(match[1] or 1))
        shape = f"({', '.join(parts)}{',' * (len(parts) == 1)})"
        terms.append(shape if count == 1 else f"{count} * {shape}")
    if not 0 < inputs <= MOST_INPUTS:
        raise ValueError(f"it has {inputs:,} inputs; a case may have from 1 to {MOST_INPUTS:,}")
    return " + ".join(terms)
