"""oned's attribute lists: keys may repeat, and a value is text or a flat vector."""

from typing import Self

from cloudsync.testing.opennebula.errors import Refusal

Vector = dict[str, str]


class Template(dict[str, list[str | Vector]]):
    @classmethod
    def of(cls, **values: str | Vector) -> Self:
        return cls({key: [value] for key, value in values.items()})

    def text(self, key: str) -> str:
        return next((value for value in self.get(key, ()) if isinstance(value, str)), "")

    def vectors(self, key: str) -> list[Vector]:
        return [value for value in self.get(key, ()) if isinstance(value, dict)]

    def vector(self, key: str) -> Vector | None:
        return next(iter(self.vectors(key)), None)

    def find(self, key: str, number: int) -> Vector | None:
        """The DISK with this DISK_ID, the NIC with this NIC_ID, and so on."""
        return next((v for v in self.vectors(key) if v.get(f"{key}_ID") == str(number)), None)

    def take(self, key: str) -> str:
        text = self.text(key)
        self.pop(key, None)
        return text

    def put(self, key: str, value: str | Vector) -> None:
        self[key] = [value]

    def add(self, key: str, value: str | Vector) -> None:
        self.setdefault(key, []).append(value)

    def discard(self, key: str, value: Vector) -> None:
        self[key] = [other for other in self.get(key, ()) if other is not value]

    @property
    def storable(self) -> bool:
        """oned stores values in CDATA sections under their keys, and escapes neither."""
        pairs = [
            pair
            for key, values in self.items()
            for value in values
            for pair in ([(key, ""), *value.items()] if isinstance(value, dict) else [(key, value)])
        ]
        return not any(key[0].isdigit() or "]]>" in text for key, text in pairs)

    def require_storable(self) -> None:
        if not self.storable:
            raise Refusal("Error transforming the Template to XML.")


def number(text: str) -> float:
    """A finite number, or else zero, which every caller treats as missing."""
    try:
        value = float(text)
    except ValueError:
        return 0
    return value if abs(value) < 2**63 else 0


def is_yes(text: str | None) -> bool:
    return text is not None and text.upper() == "YES"


def id_list(text: str) -> set[int]:
    return {int(part) for part in text.split(",") if part.strip().isdecimal()}


def comma_separated(ids: set[int]) -> str:
    return ",".join(map(str, sorted(ids)))
