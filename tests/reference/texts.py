"""The texts that tokenizers are trained on and models are prompted with."""

STORY = """The harbour master kept a ledger of every ship that passed the light. In 1874 he counted 3,412 of them, \
and he didn't like the way the numbers leaned. "They're riding lower," he said; "it's the grain, or it's the tide."
His daughter, who had read 27 books on hulls, thought it was neither.  She measured each keel at dawn,
wrote the figures in green ink, and added them twice: 14 + 9 = 23, 230 / 5 = 46.

\tdef draught(load, beam):
\t\treturn load / (beam * 1.025)  # sea water

Le port était calme. Über dem Wasser lag Nebel. 港口很安静。 Гавань спала. 🚢⚓
"""

SHORT = ["Hello", "The harbour master kept a", "Why is the sky blue? It's 3333 港口 🚢\n\n  x"]

TRICKY = [
    *SHORT,
    STORY,
    "",
    " ",
    "   leading and trailing   ",
    "\n\n\n \t \r\n x",
    "I'M they'RE don't 'tis",
    "1234567 3.14159 ½ ٣٤",
    "e\u0301 \u00e9 \u200d\U0001f469\u200d\U0001f52c \ufeff \u00a0",
    "a" * 300,
]


def long_prompt(paragraphs: int) -> str:
    return "".join(f"Day {day}. {STORY}" for day in range(paragraphs)) + "On the last day, the harbour master"
