"""The exceptions of the front end. Each costs at most the step in which it is raised."""


class ParseError(Exception):
    """A formula, or a part of one, is not understood."""


class ShapeError(Exception):
    """The shapes in a formula are inconsistent."""


class OperandShapeError(ShapeError):
    """Two neighbouring operands of a product or a sum have incompatible shapes."""


class LimitExceededError(Exception):
    """A step is past a documented limit."""
