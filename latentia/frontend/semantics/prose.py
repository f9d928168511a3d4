"""What the prose around a formula says about it. Every cue is in the tables of this module."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from latentia.distributions import FAMILIES
from latentia.frontend.source.segments import Segment


class Cue(Enum):
    CONSEQUENCE = auto()  # the formula is presented as a result
    DEFINITION = auto()
    UPDATE = auto()  # it is an estimate of a parameter
    OPTIMUM = auto()  # ... and maximises a likelihood or a posterior
    OTHER_ESTIMATOR = auto()  # ... or is meant not to
    HYPOTHESIS = auto()  # the formula is itself assumed
    PREMISE = auto()  # the prose may state a fact that the formula needs
    UP_TO_CONSTANT = auto()  # terms or factors are dropped, though the sign is =
    COUNTERFACTUAL = auto()  # the author says that the formula is false
    LIKELIHOOD = auto()
    LOG_LIKELIHOOD = auto()
    LOWER_BOUND = auto()
    RESPONSIBILITY = auto()
    MODIFIED = auto()  # the named quantity is a variant: negative, expected, penalised
    CONTINUOUS = auto()
    INDEPENDENT = auto()


def _compile_words(words: str, other_languages: str = "") -> re.Pattern[str]:
    return re.compile(rf"\b(?:{words})\b" + f"|{other_languages}" * bool(other_languages), re.I)


# Searched in the sentence that leads into the formula.
_SENTENCE_CUES = {
    Cue.CONSEQUENCE: _compile_words(
        r"hence|therefore|thus|so(?! far| on|-called)|then|consequently|it follows|implies|gives|giving|yields|yielding"
        r"|leads? to|we (?:get|obtain|find|arrive|conclude)|becomes|simplifies|reduces to|solving|substituting"
        r"|its [\w ]{1,30} (?:is|are)|with (?:mean|variance|covariance|precision)(?=\W*$)"
        r"|(?:mode|median|information|normali[sz]ing constant|generating function)(?: of \S+)? (?:is|equals)"
        r"|by (?:the |a )?(?:bayes|jensen|change|law|definition|chain rule|conjugacy|symmetry|linearity)"
        r"|integrating|marginali[sz]ing"
        r"|(?:solution|answer|m(?:in|ax)imi[sz]er|posterior (?:mean|variance|covariance|precision))s? (?:is|are)"
        r"|daher|somit|folgt|ergibt|donc|ainsi|por tanto|следовательно|получ\w+|отсюда",
        "因此|所以|可得|得到|よって|したがって|従って|ゆえに|따라서",
    ),
    Cue.DEFINITION: _compile_words(
        r"defin\w+|denot\w+|let|where|with(?! (?:mean|(?:co)?variance|precision)\W*$)"
        r"|write|writing|call\w*|introduc\w+|set|setting|choose|take|assum\w+"
        r"|suppose|consider|initiali[sz]\w+|if|subject to|such that|so that|constraints?"
        r"|sei|wobei|soit|où|пусть|где|обознач\w+",
        "定义|定義|其中|令|とおく|ここで|정의",
    ),
    Cue.HYPOTHESIS: re.compile(
        r"(?:\b(?:if|iff|assum\w+|suppos\w+|such that|subject to|s\.t\.|when|whenever|unless|until|provided|for which"
        r"|(?:must|to|that) satisfy|satisfying|constraint|condition"
        r"|falls|wenn|если|пусть)\b(?: that)?|如果|假设|若|满足|使得)"
        r"(?:[\s:：]*\$+,? (?:and|or))*[\s:：]*$",
        re.I,
    ),
    Cue.UPDATE: _compile_words(r"updates?|m[- ]step|re-?estimat\w+|estimat(?:e|es|or|ors)|mle|maximi[sz]er"),
    Cue.OPTIMUM: _compile_words(r"mle|maximum[- ]likelihood|map|mode|m[- ]step|maximi[sz](?:er|ed|ing)"),
    Cue.OTHER_ESTIMATOR: _compile_words(
        r"instead|unbiased|posterior mean|method of moments|corrected|smooth\w+|regulari[sz]\w+|alternative\w*"
        r"|gradient (?:ascent|descent|step)|newton|online|stochastic"
    ),
    Cue.COUNTERFACTUAL: _compile_words(r"mistake|incorrect\w*|wrong\w*|fallacy|tempting|not true|does not hold"),
    Cue.UP_TO_CONSTANT: _compile_words(
        r"(?:drop|ignor|omit|discard|neglect|up to|keep)\w*(?: [\w-]+){0,3} (?:terms?|constants?|factors?)"
    ),
    Cue.LIKELIHOOD: _compile_words("likelihood"),
    Cue.LOG_LIKELIHOOD: _compile_words("log[- ]?likelihood"),
    Cue.RESPONSIBILITY: _compile_words(r"responsibilit\w+|e[- ]step|posterior|bayes"),
    Cue.MODIFIED: _compile_words(
        r"negative|expected|expectation|complete|average\w*|mean|normali[sz]ed|penali[sz]ed|weighted|loss|bound on"
        r"|temper\w+|anneal\w+|hard|unnormali[sz]ed|gradient|derivative|estimat\w+|conditional|joint|labell?ed"
    ),
}
# Searched in that sentence and in the one that follows the formula.
_NEARBY_CUES = {
    Cue.LOWER_BOUND: _compile_words("elbo|(?:evidence|variational) lower bound"),
    Cue.CONTINUOUS: _compile_words("continuous|differential entropy|densit(?:y|ies)"),
}
# Searched in all the prose since the previous display, and in the sentence that follows.
_PREMISE = _compile_words(
    r"assum\w+|suppos\w+|if|when(?:ever)?|provided|given that|(?-i:With)|without loss|in (?:this|the) case|under"
    r"|special case|for (?:large|small)|(?-i:For) (?!all|any|each|every|example|instance|the [em][- ]step)\w+"
    r"|symmetry|reversible|stationary|standardi[sz]ed|cent(?:e?red|ered)|whitened|uniform|equally|distinct|different"
    r"|orthogonal|orthonormal|idempotent|diagonal|uncorrelated|disjoint|exclusive|zero[- ]mean|mean zero|at the optimum"
    r"|solve|approximat\w+|asymptotic\w*|falls|wenn|si|если",
    "假设|假定|如果|仮定|とき|가정",
)
_INDEPENDENT = _compile_words(
    r"(?<!not )(?<!necessarily )independen\w+|uncorrelated|i\.?i\.?d|unabhängig\w*", "独立|독립|независим"
)

# What a description such as "$A$ is a symmetric matrix" says, as the words of a `symbol` annotation.
_PROPERTIES = {
    "definite": re.compile(r"positive[- ]definite|positiv definit|définie positive|正定", re.I),
    "symmetric": re.compile(r"s[yi]mm?[eé]tr|szimmetr|симметр|对称|對稱|対称|대칭", re.I),
    "random": _compile_words("random (?:variable|vector)s?"),
    "matrix": _compile_words("matrix|matrices"),
    "real": _compile_words(
        r"(?:possibly|may be|can be|or) negative|(?:any|all|every) real|^real(?!-)|any sign"
        r"|arbitrary (?:\w+ )?(?:real|matri\w+)"
        r"|not (?:necessarily )?symmetric"
    ),
    "positive": _compile_words(r"(?<!non-)(?<!semi-)positive(?![- ](?:semi|definite|or|class|example))"),
    "precision": _compile_words(r"precision|inverse (?:co)?variance"),
    "standard deviation": _compile_words("standard deviation"),
    "variance": _compile_words(r"(?<!inverse )variance"),
    "unnormalized": _compile_words(r"beta-bernoulli|inclusion|is on|is active|unnormali[sz]ed|need not sum"),
    "restricted": _compile_words(
        r"orthogonal|orthonormal|unitary|idempotent|diagonal|triangular|projection|rotation|permutation|stochastic"
        r"|cent(?:e?red|ered)|zero[- ]mean|normali[sz]ed|unit|binary|eigenvectors?|identity|semi-?definite"
    ),
}
_HEDGE = _compile_words(
    r"no[tn]?|nothing|if|when|unless|only|without|nicht|falls|wenn|pas|si|se|não|nie|не|если",
    "n't|[ai]s[yi]mm?e|anti|skew|[不非若]|如果|ない|なら|않|아니",
)
_INLINE = r"\$[^$]{1,60}\$"
_SYMBOLS = rf"(?P<symbols>{_INLINE}(?:(?:,|,? and|,? or) {_INLINE})*)"
_SHAPE = r"\$(?P<shape>\s*\w+\s*\\times\s*\w+\s*)\$"
_DESCRIPTIONS = [
    re.compile(pattern)
    for pattern in (
        rf"{_SYMBOLS} (?:to )?(?:be|is|are|denotes?) (?P<text>(?:(?! (?:and|of|for|with) |, (?:and|where|\$))"
        rf"[^$;.\0]|{_SHAPE}|\$[a-z]\$){{1,100}})",
        rf"(?P<text>(?:(?!of |[Ff]or |the )[\w-]+,? ){{0,4}}(?:{_SHAPE} )?(?:[\w-]+ ){{0,2}}(?:matrix|matrices))"
        rf" {_SYMBOLS}",
        rf"(?P<text>(?:any|all|every) real(?: numbers?)?|precision|standard deviation"
        rf"|random (?:variable|vector)s?) {_SYMBOLS}",
        rf"(?P<text>(?:{_PROPERTIES['symmetric'].pattern})[^$,\0]{{0,50}})(?P<symbols>\$\\?[A-Z][^$]{{0,60}}\$)",
        rf"(?P<symbols>\$\\?[A-Z][^$]{{0,60}}\$)(?P<text>[^$,\0]{{0,20}}(?:{_PROPERTIES['symmetric'].pattern})[^$,\0]*)",
    )
]
_VARYING = re.compile(
    r"(?:function of|likelihood (?:of|for)|(?:not|n't) (?:depend\w* on|involv\w+|contain\w*)|independent of|free of"
    rf"|terms without|constant (?:in|with respect to|w\.r\.t\.)) {_SYMBOLS}"
)
_ABOUT_CONSTANTS = _compile_words(r"const\w*|terms?|factors?|function of|likelihood")
_SENTENCE_END = re.compile(r"(?<!\bi\.e)(?<!\be\.g)(?<!\br\.t)(?<!\bi\.d)[.!?](?=\s|$)|[。！]|\n\n|\0")
WINDOW = 600  # characters of prose that are read on each side of a formula


@dataclass(frozen=True)
class Prose:
    """The cues around one formula. `varying` is the LaTeX of the symbols that a constant is said to be free of."""

    cues: frozenset[Cue] = frozenset()
    varying: tuple[str, ...] = ()
    families: tuple[str, ...] = ()  # the distributions that the sentence names

    @property
    def announces_result(self) -> bool:
        return Cue.CONSEQUENCE in self.cues and Cue.DEFINITION not in self.cues

    def drop_consequence(self) -> Prose:
        return replace(self, cues=self.cues - {Cue.CONSEQUENCE, Cue.HYPOTHESIS})


NO_PROSE = Prose()


@dataclass(frozen=True)
class Description:
    """What the prose or an annotation says that `symbol`, in LaTeX, is."""

    symbol: str
    properties: tuple[str, ...]


def _split_symbols(text: str) -> list[str]:
    """Return A and B for `$A, B \\in S$` or `$A$ and $B$`."""
    subjects = (re.split(r"\\in\b", formula)[0] for formula in re.findall(r"\$([^$]*)\$", text))
    return [name for subject in subjects for name in re.split(r",(?![^{(]*[})])", subject)]


def _mask_formulas(text: str) -> str:
    return re.sub(r"\$[^$]*\$", lambda match: "$" * len(match[0]), text)


def _join_text(segments: Sequence[Segment]) -> tuple[str, list[tuple[int, int]]]:
    """Return the prose with inline formulas between $ signs and NUL for each display, and each formula's span."""
    pieces, spans, length = [], [], 0
    for segment, following in zip(segments, [*segments[1:], None], strict=False):
        formula = "\0" if segment.kind == "display" else f"${' '.join(segment.text.replace('$', '').split())}$"
        is_last = following is None or following.sections != segment.sections
        before, after = (
            re.sub(r"(?<!\n)\n(?!\n)| +", " ", text.replace("$", ""))
            for text in (segment.before, f"{segment.after}\n\n\0" * is_last)
        )
        spans.append((length + len(before), length + len(before) + len(formula)))
        pieces += [before, formula, after]
        length = spans[-1][1] + len(after)
    return "".join(pieces), spans


def _read_cues(text: str, masked: str, start: int, end: int) -> Prose:
    first = max(masked.rfind("\0", 0, start) + 1, start - WINDOW)
    stop = first + len(masked[first:start].rstrip(" \n.:。："))
    lead_start = max((match.end() for match in _SENTENCE_END.finditer(masked, first, stop)), default=first)
    trail_start = min(end + WINDOW, len(masked)) - len(masked[end : end + WINDOW].lstrip(" \n"))
    trail_end = match.start() if (match := _SENTENCE_END.search(masked, trail_start, end + WINDOW)) else trail_start
    lead, trail = masked[lead_start:start], masked[trail_start:trail_end]
    cues = {cue for cue, pattern in _SENTENCE_CUES.items() if pattern.search(lead)}
    last = {cue: max(m.start() for m in _SENTENCE_CUES[cue].finditer(lead)) for cue in cues}
    if last.get(Cue.DEFINITION, len(lead)) < last.get(Cue.CONSEQUENCE, -1):  # "if ..., then" announces a result
        cues.remove(Cue.DEFINITION)
    continued = trail * trail[:1].islower()  # the formula is a part of this sentence
    cues |= {cue for cue in (Cue.MODIFIED, Cue.COUNTERFACTUAL) if _SENTENCE_CUES[cue].search(continued)}
    cues |= {cue for cue, pattern in _NEARBY_CUES.items() if pattern.search(f"{lead} {continued}")}
    cues |= {Cue.CONTINUOUS} if _NEARBY_CUES[Cue.CONTINUOUS].search(trail) else set()
    cues |= {Cue.PREMISE} if _PREMISE.search(f"{masked[first:start]} {continued}") else set()
    cues |= {Cue.INDEPENDENT} if _INDEPENDENT.search(masked, max(start - 2 * WINDOW, 0), trail_end) else set()
    sentences = text[lead_start:start], text[trail_start:trail_end] * bool(continued)
    matches = [m for sentence in sentences if _ABOUT_CONSTANTS.search(sentence) for m in _VARYING.finditer(sentence)]
    varying = tuple(name for match in matches for name in _split_symbols(match["symbols"]))
    return Prose(frozenset(cues), varying, tuple(name for name in FAMILIES if name in lead.lower().split(" ")))


def _iter_descriptions(sentence: str) -> Iterator[Description]:
    for match in (match for pattern in _DESCRIPTIONS for match in pattern.finditer(sentence)):
        properties = [name for name, pattern in _PROPERTIES.items() if pattern.search(match["text"])]
        properties = [name for name in properties if name != "positive" or "real" not in properties]
        if "matrix" in properties and (shape := match.groupdict().get("shape")):
            properties.insert(0, f"shape {shape}")
        if properties and _HEDGE.search(_mask_formulas(sentence)):  # a condition or a denial declares nothing
            is_conditional = "real" not in properties and {"symmetric", "definite", "restricted"} & set(properties)
            properties = [name for name in properties if name in ("matrix", "real", "unnormalized")]
            properties += ["restricted"] if is_conditional else []
        if properties and not re.search(r"=|\\sim", match["symbols"]):
            yield from (Description(name, tuple(properties)) for name in _split_symbols(match["symbols"]))


def read_prose(formulas: Sequence[Segment]) -> list[tuple[Prose, list[Description]]]:
    """Return, for each of `formulas`, its cues and the descriptions in the sentence that it is the first formula of."""
    text, spans = _join_text(formulas)
    masked, results, sentence_end = _mask_formulas(text), [], 0
    for formula, (start, end) in zip(formulas, spans, strict=True):
        descriptions = []
        if formula.kind == "inline" and start >= sentence_end:
            first = max(sentence_end, start - WINDOW)
            first = max((match.end() for match in _SENTENCE_END.finditer(masked, first, start)), default=first)
            sentence_end = match.start() if (match := _SENTENCE_END.search(masked, end, end + WINDOW)) else end
            descriptions = list(dict.fromkeys(_iter_descriptions(text[first:sentence_end])))
        results.append((_read_cues(text, masked, start, end), descriptions))
    return results
