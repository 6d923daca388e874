"""Shouted text. eSpeak spells some short words when they are in capitals, such as IT and US."""

import re

_WORDS = """
a about after again all am an and any are as at back be because been before but buy by call can
come could did do does don't down for from get give go good got had has have he hear help her here
him his how i i'm if in into is it it's join just keep know leave let let's like look love made make
me more must my need never no not now of off oh on one only or our out over please read save say see
she should so stop take tell than thank that the their them then there these they think this those
to told too trust try turn up us use wait want was watch we were what when where which who why will
with without would yes you your
"""
COMMON_WORDS = frozenset(_WORDS.split())
"""Words that show a run of capitals to be a phrase. Other words keep their capitals, as they may be
abbreviations, and eSpeak reads them as words if it can."""
_ALSO_ABBREVIATIONS = frozenset(("a", "i", "am", "in", "it", "me", "oh", "or", "us", "who"))
_SAID_AS_WORDS = re.compile(r"\bPINs?\b")
"""eSpeak spells this out, although people say it as a word."""
_WORD = r"[A-Z]+(?:['’][A-Z]+)?"
_RUN = re.compile(rf"(?<![\w.&'’-]){_WORD}(?:,? {_WORD})++(?![\w&]|\.\w)")
_AFTER_A_DETERMINER = re.compile(r"\b(?:the|an?|our|your|my|their|its)(?: us)? $", re.I)


def unshouted(text: str) -> str:
    """Put the common words of a shouted phrase in lower case. "the US IT budget" is no phrase."""

    def phrase(run: re.Match[str]) -> str:
        words = run[0].lower().replace("’", "'").replace(",", "").split()
        plain = any(each in COMMON_WORDS and each not in _ALSO_ABBREVIATIONS for each in words)
        # A longer word counts too if no noun follows the run: "FIX IT!", but not "NASA IT staff".
        alone = not re.match(" [a-z]", text[run.end() : run.end() + 2])
        if not (plain or (alone and max(map(len, words)) > 2)):
            return run[0]
        return re.sub(_WORD, lambda found: word(found[0], run.start() + found.start()), run[0])

    def word(written: str, at: int) -> str:
        lower, before = written.lower(), text[max(0, at - 12) : at]
        if lower in ("it", "us", "who") and _AFTER_A_DETERMINER.search(before):
            return written
        if lower == "us" and not re.search("[A-Z],? $", before):  # "us" begins no phrase
            return written
        return lower if lower != "i" and lower.replace("’", "'") in COMMON_WORDS else written

    return _SAID_AS_WORDS.sub(lambda found: found[0].lower(), _RUN.sub(phrase, text))
