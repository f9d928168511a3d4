"""The table of conventions: what particular letters usually mean. No other module compares with a letter.

A convention has the lowest rank, so structure, prose, declarations and annotations all override it.
"""

import re

from latentia.frontend.syntax.vocabulary import GREEK


def _list_letters(names: str) -> tuple[str, ...]:
    r"""Split `names` at spaces: `mu` is \mu, and `cal:N`, `bb:N` and `bf:N` are N in a font."""
    letters = (re.sub(r"(\w+):(\w)", r"math\1{\2}", name) for name in names.split())
    return tuple(name if len(name) == 1 else "\\" + name for name in letters)


def _make_set(names: str) -> frozenset[str]:
    return frozenset(_list_letters(names))


def strip_font(name: str) -> str:
    return re.sub(r"\\math(?:bf|cal)\{(.*)\}", r"\1", name) if "{" in name else name


def is_greek(stem: str) -> bool:
    return stem in GREEK


def is_capital(stem: str) -> bool:
    return strip_font(stem).lstrip("\\")[:1].isupper()


# Constants, operators and functions
PI, EULER, TRANSPOSE, DIFFERENTIAL, FROBENIUS, SIMPLEX = _list_letters("pi e T d F Delta")
GAMMA_FUNCTION, KRONECKER, LOGISTIC, IDENTITY, ENERGY, SCRIPT_L, PLAIN_L = _list_letters("Gamma delta sigma I E ell l")
REDUCTIONS = {r"\Sigma": r"\sum", r"\Pi": r"\prod"}
EXPECTATIONS = _list_letters("bb:E E bf:E cal:E")  # the first is always an expectation
ENERGY_ARGUMENTS = _make_set("theta Theta w bf:w")  # E(θ) is no expectation
INDICATORS = _make_set("bb:1 bb:I bf:1 I bf:I cal:I delta chi")
IDENTITIES = _make_set("I bb:I")
ENTROPIES = _make_set("H bb:H cal:H bf:H")
FUNCTIONALS = ENTROPIES | _make_set("cal:L P")  # may take square brackets
DIVERGENCES = _make_set("D cal:D bb:D")
DIGAMMAS = _make_set("psi Psi")
BETA_FUNCTIONS = _make_set("B cal:B") | {r"\text{B}", r"\text{Beta}"}
BUILT_IN = frozenset({r"\KL", r"\Var", r"\Cov", GAMMA_FUNCTION}) | DIGAMMAS | ENTROPIES
REALS = _make_set("bb:R R cal:R bf:R")
INTEGERS = _make_set("bb:N bb:Z")
CONSTANTS = _make_set("C c")  # of integration
QUADRATIC_COEFFICIENTS = _list_letters("b c")  # beside b, c is a coefficient

# Distributions
PROBABILITY, GUIDE, FUNCTIONAL_GUIDE, DENSITY = _list_letters("p q Q f")
PROBABILITIES = _make_set("p P bb:P")
VARIATIONAL = _make_set("q Q")
DISTRIBUTIONS = _make_set("p q")
DISTRIBUTION_ARGUMENTS = _make_set("p q Q r")
NORMALS = _list_letters("cal:N N phi varphi bb:N eta")  # the first two need no value argument
NORMAL_FUNCTIONS = _make_set("f g")
UNIFORMS = _make_set("U cal:U")

# Indices and sizes
INDICES = _make_set("i j k l m n t s d u v c h r w ell iota")
TIME, LENGTH, POINT, SAMPLE = _list_letters("t T i n")
PURE_INDICES = _make_set("i j k l n")  # never a random variable
RANGE_INDICES = PURE_INDICES | _make_set("m t")
MEMBER_INDICES = _make_set("i j k n")
STATE_INDICES = _make_set("i j k")
POINT_INDICES = _make_set("i n")
ROW_INDICES = _make_set("n t")
RAGGED_INDICES = _make_set("i k n")  # T_n is a length per sequence, where N_t is one size
STEPPED_INDICES = _make_set("t k")
COMPONENT_INDICES = _make_set("k c")
ONE_HOT_INDICES = _make_set("k c j")
LABELS = _make_set("i j k l c")  # in p(x | k), a value of the latent variable
ENTRY_INDICES = _make_set("i j d")
POSITIONS = _make_set("i j")  # of words
ALIGNMENT_ARGUMENTS = _make_set("i j l m I J")
GREEK_INDICES, PAIRED_GREEK_INDICES = _make_set("ell tau"), _make_set("mu nu")
ITERATIONS = _make_set("n m r s")  # as a subscript of θ
VERSIONS = _make_set("o g n")  # as a superscript of θ: old, guess, new
SUPERSCRIPT_MARKS = _make_set("2 T k")
UPPER_LIMITS = _make_set("n m N M K T")
DIMENSIONS = _list_letters("D d")
OTHER_DIMENSIONS = _make_set("p k m n M")
SIZES_BY_INDEX = {
    "i": "NnmM",
    "n": "Nm",
    "j": "KkNnM",
    "k": "KM",
    "c": "CK",
    "z": "Kk",
    "t": "T",
    "l": "Kk",
    "m": "MK",
}

# Random variables and data
LATENT, OBSERVED = _list_letters("z x")
POINTS = _make_set("x y")
DATA = _make_set("x y d t") | {r"\mathcal{d}", r"\mathbf{x}", r"\mathbf{y}", r"\mathbf{t}"}  # in lower case
DATA_SETS = _make_set("D cal:D")
DATA_ARRAYS = _make_set("X Y Z")
DATA_VECTORS = {("X", 1), ("Y", 1)}
DESIGN_MATRICES = _make_set("X Z")
AVERAGED = _make_set("x y z X Y Z")  # with a bar or a tilde, other data and no version
CAPITAL_VARIABLES = _make_set("X Y Z O S Q W H")
NEVER_LATENT = _make_set("i j k l m x")
GUIDED, GUIDED_ALONE = _make_set("z y h x c"), _make_set("s t k")  # Q(z) is a distribution
STATES = _list_letters("z q s h y")
STATE_NAMES = _make_set("q s S v V c C omega")  # the S of q_t = S_j
CLASS_NAME, ARTICLE = _list_letters("omega a")
NEVER_OUTCOMES = _make_set("x y X Y o f e")
ONE_HOT = _make_set("c s")
COUNTS = _make_set("n N c C")
STATISTICS = _make_set("x y z r w N n c gamma tau xi")  # an update is a formula in these
TARGETS, NOISE = _make_set("x y t"), r"\epsilon"

# Parameters
THETA, MEAN, SCALE, COVARIANCE, MULTIPLIER, RESPONSIBILITY, FORWARD, CHOLESKY = _list_letters(
    "theta mu sigma Sigma lambda gamma alpha L"
)
PARAMETERS = _make_set("theta Theta vartheta")
BUNDLES = PARAMETERS | _make_set("lambda Phi Psi")
NEVER_BUNDLED = _make_set("gamma ell delta xi q Q")
MIXTURE_PARAMETERS = _make_set("pi mu Sigma sigma")
LATIN_PARAMETERS, PARAMETER_SUBSCRIPTS = _make_set("w b m p a v"), _make_set("m w W")
SPARE_PARAMETERS = _list_letters("varpi varsigma")  # stand in for Latin parameters that have a prior
ZERO_BASED = _make_set("pi theta phi")  # π_0 is a member, where μ_0 belongs to a prior
SCALES = _make_set("theta beta mu")  # of a gamma or an exponential, where λ and b are rates
SPREADS = _make_set("sigma Sigma")
STANDARD_DEVIATIONS, PRECISIONS = _make_set("sigma s"), _make_set("tau lambda beta Lambda alpha")
OBJECTIVES = _make_set("ell L l Q H")
COEFFICIENTS = _make_set("beta w theta")
LOSSES = _make_set("J L E cal:L ell")
MATRICES = _make_set("A B C M P Q U V W")
NEVER_TRANSPOSED = _make_set("pi z N")
WEIGHTS = _make_set("w c p P pi alpha phi omega tau lambda theta rho")
LOGGED_WEIGHTS = _make_set("w phi omega rho delta")  # seldom a rate or a precision
RESPONSIBILITIES = _list_letters("gamma r tau w")
TRANSITIONS, EMISSIONS = _make_set("a A P"), _make_set("b B e")
HMM_TABLES = _make_set("a A b B P")
HMM_PARAMETERS = {("a", 2), ("b", 2), (PI, 1)}
TRELLIS = _make_set("o b v x y pi alpha beta gamma delta")  # numbered in worked examples
SYNONYMS = tuple(map(_make_set, ("pi alpha phi", "mu m", "Sigma sigma", "A a", "B b")))

# Shapes
SCALARS = _make_set("gamma pi sigma lambda alpha tau r N n")
COVARIANCES = _make_set("Sigma Lambda")
BOLD_MATRICES = _make_set("A B C S W")
INVERTED_MATRICES = _make_set("A B C K M S V W")
DEFINITE_MATRICES = _make_set("S Sigma Lambda Psi Omega")
POWERED = _make_set("sigma Sigma Lambda W")  # whose exponent is often mistyped

# Domains
ALWAYS_POSITIVE = _make_set("sigma pi gamma N n r")
POSITIVE = ALWAYS_POSITIVE | _make_set("tau xi alpha beta epsilon kappa lambda")
SIGNED_TABLES = _make_set("x y X mu")  # any other family with two indices is taken for a table of weights
PRIOR_EXPONENTS = _make_set("a b alpha beta")
LOG_COEFFICIENTS = _make_set("c w")

# Syntax
EXPONENT_MARKS = _make_set("e E")  # of 2.5e-3
COMPOSED_FUNCTIONS = _make_set("f g h F G T phi varphi psi")  # beside \circ, no Hadamard product
ONES, BLACKBOARD_ONE = _list_letters("bf:1 bb:1")
