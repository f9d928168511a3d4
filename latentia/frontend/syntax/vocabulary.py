"""Tables of LaTeX commands and of mathematical words."""

import re


def _make_commands(names: str) -> frozenset[str]:
    return frozenset("\\" + name for name in names.split())


def _invert_spellings(table: dict[str, str]) -> dict[str, str]:
    return {spelling: meaning for meaning, spellings in table.items() for spelling in spellings.split()}


GREEK = _make_commands(
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega ell varphi vartheta varrho varsigma varpi"
)
SYNONYMS = _invert_spellings(
    {
        "≤": r"\le \leq \leqslant \leqq ⩽ ≦",
        "≥": r"\ge \geq \geqslant \geqq ⩾ ≧",
        "<": r"\lt",
        ">": r"\gt",
        "=": "＝",
        "≠": r"\ne \neq",
        "≈": r"\approx \simeq \cong \approxeq \fallingdotseq ≃ ≒",
        "∝": r"\propto \varpropto",
        ":=": r"\coloneqq \coloneq \triangleq \equiv \defeq \eqdef \doteq \Coloneqq ≡ ≜ ≔",
        "=:": r"\eqqcolon",
        "←": r"\leftarrow \gets \longleftarrow \Leftarrow",
        "→": r"\to \rightarrow \longrightarrow \mapsto \leadsto",
        "⇒": r"\Rightarrow \implies \Longrightarrow \therefore \iff \Leftrightarrow \Longleftrightarrow "
        r"\leftrightarrow ⇔ ∴ ⟹ ⟺",
        "∈": r"\in",
        "∼": r"\sim \thicksim \backsim",
        "≻": r"\succ \succeq",
        "⊥": r"\perp \bot \indep \independent \Perp \ci ⫫",
        "⋄": r"\subset \subseteq \supset \supseteq \notin \ll \gg \ni \prec \preceq",
        "∀": r"\forall \exists \because",
        "·": r"\cdot \times \ast \bullet \cdotp \centerdot * × ⋅ ∗ ・",
        "⊙": r"\odot ∘",
        "/": r"\div ÷",
        "-": "− – —",
        ":": r"\colon \vcentcolon",
        ",": r"\cap \wedge \land ， 、 ∩",
        ".": "。 ．",
        "(": r"\lparen （",
        ")": r"\rparen ）",
        "[": r"\lbrack \llbracket",
        "]": r"\rbrack \rrbracket",
        r"\{": r"\lbrace",
        r"\}": r"\rbrace",
        "⟨": r"\langle",
        "⟩": r"\rangle",
        "|": r"\mid \vert \lvert \rvert \shortmid ∣ ｜",
        "‖": r"\| \Vert \lVert \rVert \parallel ∥",
        "…": r"\dots \ldots \cdots \dotsc \dotsb \dotsm \dotso \hdots ⋯",
        "'": r"\prime ′ ’",
        "∞": r"\infty",
        "∂": r"\partial",
        "∇": r"\nabla \triangledown \bigtriangledown",
        "⊤": r"\top \intercal",
        r"\star": r"\dagger",
        r"\quad": r"\qquad",
        "\\\\": r"\cr \newline",
        r"\sum": "∑",
        r"\prod": "∏",
        r"\int": r"∫ \iint \iiint \intop",
        r"\frac": r"\dfrac \tfrac \cfrac \nicefrac \sfrac",
        r"\binom": r"\dbinom \tbinom",
        r"\max": r"\sup",
        r"\min": r"\inf",
        r"\epsilon": r"\varepsilon",
        r"\Sigma": r"\varSigma",
        r"\Lambda": r"\varLambda",
        r"\Theta": r"\varTheta",
        r"\mathbb{R}": r"\Re \reals \Reals ℝ",
        r"\mathbb{E}": "𝔼",
        r"\ell": "ℓ",
        "P": r"\Pr",
    }
)
RELATIONS = frozenset(
    ["=", "≤", "≥", "<", ">", "≠", "≈", "∝", ":=", "=:", "!=", "≐", "←", "→", "∈", "∼", "≻", "⊥", "⋄"]
)
EXCLUSIONS = _make_commands("neg lnot setminus backslash smallsetminus") | {"≠"}  # all members but one, in a subscript
BRACKETS = {"(": ")", "[": "]", r"\{": r"\}", "⟨": "⟩", "{": "}", r"\lfloor": r"\rfloor", r"\lceil": r"\rceil"}
SIZERS = re.compile(r"\\(m?left|m?right|middle|[bB]igg?[lrm]?)")
SILENT = _make_commands(
    "displaystyle textstyle scriptstyle limits nolimits nonumber notag thinspace medspace thickspace enspace space "
    "negthinspace small large Large LARGE huge Huge tiny footnotesize normalsize scriptsize rm it sf tt hfill hline "
    "allowbreak nobreak relax strut mathstrut qed qedhere square blacksquare Box checkmark mathop mathrel mathbin "
    "ensuremath protect boldmath mathnormal smash mathclap mathrlap mathllap lefteqn shoveleft shoveright substack "
    "pause onslide only uncover visible displaybreak centering noindent IEEEnonumber IEEEyesnumber , ; ! : > / -"
) | {"~", "\\ ", "\\\n", "\\\t", "\\", "$"}
DISCARDED = _make_commands(  # with their argument
    "label tag color hspace vspace phantom hphantom vphantom eqref ref mspace require pagecolor cite footnote "
    "intertext shortintertext"
)
SECOND_ONLY = _make_commands("textcolor colorbox class style cssId href cancelto")
HIGHLIGHTS = _make_commands("boxed cancel bcancel xcancel fbox bbox underline hl red blue green alert Aboxed")
BRACES = _make_commands("underbrace overbrace underbracket overbracket")
BOLD = _make_commands("mathbf boldsymbol bm pmb vec bold symbf mathbfit overrightarrow")
FONTS = _invert_spellings(
    {r"\mathcal": r"\mathcal \mathscr \mathfrak \cal", r"\mathbb": r"\mathbb \mathds \mathbbm \Bbb"}
)
ACCENTS = _invert_spellings(
    {r"\hat": r"\hat \widehat", r"\bar": r"\bar \overline", r"\tilde": r"\tilde \widetilde"}
    | {accent: accent for accent in (r"\check", r"\dot", r"\ddot", r"\breve")}
)
UPRIGHT = _make_commands("mathrm mathsf mathit mathtt operatorname operatornamewithlimits")
PROSE = _make_commands("text textrm textit textbf texttt textsf textsc textnormal textup mbox hbox emph")
MATRICES = ("matrix", "pmatrix", "bmatrix", "Bmatrix", "smallmatrix", "vmatrix", "array")
CASES = ("cases", "dcases", "rcases")

WORDS = _invert_spellings(  # in lower case, without spaces or hyphens
    {
        r"\log": "log",
        r"\ln": "ln",
        r"\exp": "exp",
        r"\det": "det",
        r"\tr": "tr trace spur sp",
        r"\diag": "diag",
        r"\artanh": "artanh arctanh atanh",
        r"\tanh": "tanh",
        r"\arcsin": "arcsin asin",
        r"\arccos": "arccos acos",
        r"\arctan": "arctan atan arctg",
        r"\erf": "erf",
        r"\sgn": "sgn sign",
        r"\max": "max maximize maximise",
        r"\min": "min minimize minimise",
        r"\arg": "arg",
        r"\argmax": "argmax",
        r"\argmin": "argmin",
        r"\const": "const const. constant constants konst konst. konstante cst cte cost. 常数 定数 상수",
        r"\KL": "kl dkl",
        r"\Var": "var",
        r"\Cov": "cov",
        "P": "pr prob",
    }
)
FUNCTIONS = _make_commands("log ln exp det tr diag sin cos tan arcsin arccos arctan sinh cosh tanh artanh sgn erf")
INVERSE_FUNCTIONS = {r"\sin": r"\arcsin", r"\cos": r"\arccos", r"\tan": r"\arctan", r"\tanh": r"\artanh"}
OPERATORS = _make_commands("sum prod int max min argmax argmin lim")
_UPDATED = ("new", "neu", "nuevo", "nouveau", "novo", "nuovo", "next", "opt", "ML", "MLE", "MAP", "mle")
ESTIMATES = frozenset([*_UPDATED, "hat", "·", "ml", "map", "t+1"])  # versions of a parameter
LABELS = frozenset([*_UPDATED, "old", "alt", "prev", "true", "ELBO", "elbo", "init"])
OMITTED_TERMS = re.compile(
    "terms|termes|Terme|términos|constant|indep|unabh|无关|無関係|依存しない|не завис"
)  # "+ terms free of θ"
ACRONYMS = frozenset(["LL", "NLL", "ELL", "LB", "VLB", "PP", "SSE", "RSS", "WCSS", "MSE", "AIC", "BIC"])
CONNECTIVES = frozenset(
    [
        "where",
        "and",
        "for",
        "if",
        "with",
        "so",
        "or",
        "then",
        "thus",
        "hence",
        "since",
        "as",
        "let",
        "s.t.",
        "i.e.",
        "st",
        "otherwise",
        "when",
        "by",
        "is",
        "gives",
        "because",
        "und",
        "mit",
        "für",
        "falls",
        "wobei",
        "also",
        "et",
        "avec",
        "pour",
        "si",
        "donc",
        "где",
        "для",
        "и",
    ]
)

# Macros that authors tend to define in some other file. A document's own definition comes first.
STANDARD_MACROS = {
    name: (body.count("#1"), body)
    for name, body in _invert_spellings(
        {
            r"\mathbb{E}": r"\E \EE \Ex \Exp \expect \Expect \bbE \Ebb",
            r"\mathbb{R}": r"\R \RR \Real \real \bbR",
            r"\mathcal{N}": r"\N \Normal \normal \Gauss \gauss \Nor",
            "P": r"\P \PP \Prob \prob",
            r"\mathbb{1}": r"\1 \ind \indic \indicator \Ind \one \II",
            "|": r"\given \cond",
            r"\frac12": r"\half",
            r"\mathbf{#1}": r"\vb \vect \vv \mat \matr \mb \bs \bvec \mbf",
            r"\langle #1\rangle": r"\expval \ev \avg \mean",
            r"\top": r"\T \transpose",
            r"{#1}^\top": r"\trans \transp",
            r"\left\|#1\right\|": r"\norm \Norm",
            r"\left|#1\right|": r"\abs \Abs",
            "(#1)": r"\paren \parens \pars \brackets \qty \pqty \bqty",
            r"\{#1\}": r"\set \braces",
            r"\operatorname{KL}": r"\KL \kl \DKL",
            r"\operatorname{tr}": r"\tr \Tr \trace",
            r"\operatorname{diag}": r"\diag",
            r"\operatorname{Var}": r"\Var \var",
            r"\operatorname{Cov}": r"\Cov \cov",
            r"\operatorname{const}": r"\const",
            r"\operatorname{argmax}": r"\argmax",
            r"\operatorname{argmin}": r"\argmin",
            r"\epsilon": r"\eps",
            "d": r"\dd \d \ud \rmd",
        }
    ).items()
}
DERIVATIVES = _make_commands("pdv dv pd pderiv pdiff deriv dif diff diffp")  # of one argument or two
