"""Random values, YAML and format strings, for tests that hold Slipway's readers to Python's."""

import math
import random
import struct
from collections.abc import Sequence

import yaml

WORDS = (
    *("a", "key", "é", "日本", "😀", "yes", "No", "ON", "y", "null", "~", "true", "<<", "=", "x y"),
    *("0", "1", "7", "08", "010", "0x1f", "0b1", "0o7", "1_000", "1:30", "1e3", "1.5", "1.0e+3"),
    *(".inf", ".nan", "2031-04-05", "12:30:45", "http://h:80/p?q#f", "$(A)", "%s", "\\n"),
)
MARKS = (*" \t\n-?:,[]{}#&*!|>'\"%@`\\.+_", ": ", " #", "- ", "\n\n", "\n ", "---", "...")
INVISIBLE = "\0\a\x1b\r\x7f\x85\xa0\xad\u0301\u200b\u2028\u2029\ufeff\uffff"
NUMBER_PARTS = (*"0011789__::..+-eExbof", "0x", "0b", "59", "60", "e+", "e-", "inf", "nan")
TAGS = ("!!str", "!!int", "!!float", "!!bool", "!!null", "!!map", "!!seq", "!", "!x")
EDITS = (*MARKS, *MARKS, *INVISIBLE, "", "", "", "  ", "&a0 ", "*a0", "<<: ", "? ", "|\n", ">-\n")


class Samples(random.Random):
    def run(self, parts: Sequence[str], most: int) -> str:
        return "".join(self.choices(parts, k=self.randint(1, most)))

    def maybe(self, parts: Sequence[str], chance: float = 0.3) -> str:
        return self.choice(parts) if self.random() < chance else ""

    def mutated(self, text: str, edits: Sequence[str] = EDITS) -> str:
        for _ in range(self.randint(1, 2)):
            at = self.randint(0, len(text))
            text = text[:at] + self.choice(edits) + text[at + self.randint(0, 1) :]
        return text

    def text(self) -> str:
        return self.run(self.choice([WORDS, WORDS + MARKS, (*WORDS, *MARKS, *INVISIBLE)]), 6)

    def number(self) -> int | float:
        any_float: float = struct.unpack("d", self.randbytes(8))[0]
        return self.choice(
            [
                self.randint(-3, 130),
                self.randint(-(2**63), 2**64 - 1) >> self.randrange(64),
                self.randint(-9999, 9999) / self.choice([1, 8, 10, 1000]),
                self.choice([0.0, -0.0, 1.0, 9.5, 9.9999, 1.7]) * 10.0 ** self.randint(-8, 20),
                self.choice([5e-324, 1.7e308, any_float if math.isfinite(any_float) else 0.5]),
            ]
        )

    def value(self, depth: int = 3) -> object:
        """What JSON can hold. A list may hold one thing twice, for which PyYAML writes an alias."""
        size = self.randint(0, 3)
        match self.randrange(7 if depth else 5):
            case 0:
                return self.choice([None, True, False, ""])
            case 1 | 2:
                return self.number()
            case 3 | 4:
                return self.text()
            case 5:
                return self.choices([self.value(depth - 1) for _ in range(size)], k=size)
            case _:
                return {self.text(): self.value(depth - 1) for _ in range(size)}

    def dumped(self) -> str:
        """A document in any of PyYAML's styles."""
        return yaml.safe_dump(
            {self.text(): self.value() for _ in range(self.randint(1, 3))},
            default_style=self.choice([None, None, None, "'", '"', "|", ">"]),
            default_flow_style=self.choice([None, False, False, True]),
            canonical=self.random() < 0.1,
            allow_unicode=self.random() < 0.7,
            indent=self.randint(2, 5),
            width=self.choice([10, 30, 80]),
            line_break=self.choice(["\n", "\n", "\r\n", "\r"]),
        ).removeprefix("---")

    def typed(self) -> str:
        """A scalar as someone might type it, as a value and perhaps as a key."""
        scalar = self.choice([self.run(NUMBER_PARTS, 6), self.choice(WORDS), self.run(WORDS, 2)])
        scalar = f"{self.maybe(TAGS, 0.1)} {self.choice([scalar, scalar.upper()])}".strip()
        return self.choice(["k: {}\n", "k: [{}]\n", "k:\n- {} # note\n", "{}: v\n"]).format(scalar)

    def block(self) -> str:
        """A scalar of several lines."""
        start, end = self.choice([("", ""), ("'", "'"), ('"', '"'), ("|", ""), (">", "")])
        if start in ("|", ">"):
            start += self.maybe("+-") + self.maybe("12") + self.maybe([" # note"]) + "\n "
        parts = ("a", "b c", " ", "\t", "\n", "\n ", "\n ", "\n  ", "\n   ", "#", "\\")
        return f"k: {start}{self.run(parts, 8)}{end}" + self.choice(["", "\n", "\nnext: 1\n"])

    def merging(self) -> str:
        """Anchored mappings that merge and name the earlier ones."""
        lines = []
        for count in range(self.randint(2, 5)):
            entries = [f"{key}: {count}" for key in self.choices("pqrs", k=self.randint(1, 3))]
            for _ in range(self.randint(0, 2) if count else 0):
                one, two = (f"*a{self.randrange(count)}" for _ in range(2))
                forms = [f"<<: {one}", f"<<: [{one}, {two}]", f"<<: {{<<: {one}}}", f"p: {one}"]
                entries.append(self.choice(forms))
            self.shuffle(entries)
            body = self.choice([" {" + ", ".join(entries) + "}", "\n  ".join(["", *entries])])
            lines.append(f"k{count}: &a{count}{body}\n")
        return "".join(lines)

    def spec(self) -> str:
        align = self.maybe([fill + align for fill in ["", "", *"0*é< "] for align in "<>^="])
        flags = self.maybe("+- ", 0.2) + self.maybe("z", 0.1) + self.maybe("#", 0.2)
        width = self.maybe("0") + self.maybe(
            ["1", "5", "8", "12", "30", "{request.labels[0]}"], 0.5
        )
        precision = self.maybe([".0", ".1", ".2", ".5", ".17", ".40"])
        return (
            align
            + flags
            + width
            + self.maybe(",_")
            + precision
            + self.maybe("sbcdoxXneEfFgG%", 0.6)
        )

    def template(self, keys: int) -> str:
        """It reads one of the items in `request.requestor_data`, which has `keys` of them."""
        field = f"request.requestor_data[{self.randrange(keys)}]" + self.maybe(["[0]", "[a]"], 0.1)
        field += self.maybe(["!r", "!s", "!a"], 0.15) + self.maybe([":" + self.spec()], 0.9)
        text = self.maybe(["a", "{{", "}}"]) + "{" + field + "}" + self.maybe(["é", "}}"])
        return self.mutated(text, [*"{}[]!:.0 -", ""]) if self.random() < 0.2 else text
