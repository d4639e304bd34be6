"""Random programs of views, elementwise ops, reductions and matmuls, for fusion and planning."""

import math
import random
from dataclasses import dataclass

import numpy as np
from namespaces import evaluate_on_host
from support import sample_normal

SIZES = [1, 2, 3, 4, 4, 5, 8, 8, 12, 33, 36]
MAX_ELEMENT_COUNT = 50_000  # exceeds the thresholds for tiled maps and for inlining


@dataclass
class Program:
    dtype: str
    inputs: dict  # from name to values
    steps: dict  # from name to an expression of earlier names
    outputs: list
    retained: list  # intermediates that outlive the evaluation, and are read after it
    rounding_count: int  # summed over all steps

    def run(self, evaluate, arrays, on_step=lambda x: None):
        """Returns the outputs, then the retained intermediates. Releases all other arrays."""
        names = dict(zip(self.inputs, arrays, strict=True))
        for name, expression in self.steps.items():
            names[name] = evaluate(expression, **names)
            on_step(names[name])
        return [names[name] for name in self.outputs + self.retained]

    def __str__(self):
        lines = [f"{name}: {self.dtype}{x.shape}" for name, x in self.inputs.items()]
        lines += [f"{name} = {expression}" for name, expression in self.steps.items()]
        return "\n".join([*lines, f"outputs {self.outputs}, retained {self.retained}"])


class ProgramGenerator:
    """Keeps floats in [-4, 4] and uses only well-conditioned functions, to limit error growth."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = ("float32", "int32", "float32", "uint8")[seed % 4]
        self.is_float = self.dtype == "float32"
        self.values, self.inputs, self.steps = {}, {}, {}
        self.rounding_count = 0

    def generate_program(self):
        self.add_input([self.random.choice(SIZES) for _ in range(self.random.choice([2, 2, 3]))])
        generators = [self.make_view] * 4 + [self.make_unary_op] * 2 + [self.make_binary_op] * 4
        generators += [self.make_reduction] * 2 + [
            self.make_matmul,
            self.make_concat,
            self.make_row_op,
        ]
        step_count = self.random.randint(6, 16)
        while len(self.steps) < step_count:
            name = self.choose_array()
            if expression := self.random.choice(generators)(name, self.values[name].shape):
                self.add_step(expression)
        text = " ".join(self.steps.values())
        unused = [name for name in self.steps if name not in text]
        used = [name for name in self.steps if name in text]
        extra = self.random.sample(used, min(len(used), self.random.randint(0, 3)))
        outputs, retained = unused + extra[2:], extra[:2]
        return Program(self.dtype, self.inputs, self.steps, outputs, retained, self.rounding_count)

    def add_input(self, shape):
        name = f"x{len(self.inputs):02}"
        x = sample_normal(*shape, seed=self.random.getrandbits(32))
        x = np.clip(x, -4, 4) if self.is_float else (x * 100).astype(int).astype(self.dtype)
        self.inputs[name] = self.values[name] = np.asarray(x)
        return name

    def add_step(self, expression):
        if not self.is_float:
            expression = f"astype({expression}, {self.dtype})"
        value = np.asarray(evaluate_on_host(expression, **self.values))
        if not 0 < value.size <= MAX_ELEMENT_COUNT or value.ndim > 5:
            return
        if self.is_float and (max_magnitude := np.abs(value).max()) > 4:
            factor = 2.0 ** -math.floor(math.log2(max_magnitude))
            expression, value = f"({expression}) * {factor}", value * factor
        name = f"t{len(self.steps):02}"
        self.steps[name], self.values[name] = expression, value
        self.rounding_count += 2

    def choose_array(self):
        """Prefers recent arrays, for long chains; older ones give nodes with several consumers."""
        names = list(self.values)
        return self.random.choice(names[-2:] if self.random.random() < 0.6 else names)

    def choose_operand(self, is_compatible, shape):
        """Returns an existing array that satisfies `is_compatible`, or a new input of `shape`."""
        candidates = [name for name, x in self.values.items() if is_compatible(x.shape)]
        return (
            self.random.choice(candidates)
            if candidates and self.random.random() < 0.8
            else self.add_input(shape)
        )

    def choose_axis(self, shape):
        return self.random.randrange(len(shape))

    def make_view(self, x, shape):
        if not shape:
            return f"broadcast_to({x}, (4, 3))"
        order = tuple(self.random.sample(range(len(shape)), len(shape)))
        slices = [
            self.random.choice([":", ":", "1:", "4:", ":-1", "::2", "::-1", "-1"]) for _ in shape
        ]
        size = math.prod(shape)
        divisor = self.random.choice([d for d in range(1, 37) if size % d == 0])
        return self.random.choice(
            [
                f"permute_dims({x}, {order})",
                f"permute_dims({x}, {order[::-1]})",
                f"{x}[{', '.join(slices)}]",
                f"reshape({x}, (-1, {divisor}))",
                f"reshape({x}, {tuple(shape[axis] for axis in order)})",
                f"broadcast_to({x}, {(self.random.choice(SIZES), *shape)})",
                f"expand_dims({x}, axis={self.choose_axis(shape)})",
            ]
        )

    def make_unary_op(self, x, shape):
        floats = ["tanh({})", "sin({})", "F.sigmoid({})", "F.relu({})", "abs({})", "{} * 0.5 - 1"]
        integers = ["~{}", "{} >> 1", "{} * 3 + 1", "{} % 7"]
        return self.random.choice(["-{}", *(floats if self.is_float else integers)]).format(x)

    def make_binary_op(self, x, shape):
        def can_broadcast(other):
            return all(
                1 in (a, b) or a == b for a, b in zip(shape[::-1], other[::-1], strict=False)
            )

        y = self.choose_operand(
            can_broadcast, [self.random.choice([size, size, 1]) for size in shape]
        )
        forms = ["{} + {}", "{} - {}", "{} * {}"]
        forms += ["{} / (1 + square({}))"] if self.is_float else ["maximum({}, {})", "{} ^ {}"]
        return self.random.choice(forms).format(*self.random.sample([x, y], 2))

    def make_reduction(self, x, shape):
        axes = tuple(axis for axis in range(len(shape)) if self.random.random() < 0.5)
        name = self.random.choice(
            ["sum", "sum", "max", *["mean", "logsumexp", "var"] * self.is_float]
        )
        self.rounding_count += math.prod(shape[axis] for axis in axes)
        return f"{name}({x}, axis={axes}, keepdims={self.random.random() < 0.6})"

    def make_matmul(self, x, shape):
        if not shape:
            return None
        k = shape[-1]
        y = self.choose_operand(lambda s: len(s) == 2 and k in s, [k, self.random.choice(SIZES)])
        self.rounding_count += k + math.prod(shape[:-1])
        return f"{x} @ {y}" if self.values[y].shape[0] == k else f"{x} @ {y}.T"

    def make_concat(self, x, shape):
        if not shape:
            return None
        y, axis = self.choose_operand(lambda other: other == shape, shape), self.choose_axis(shape)
        return self.random.choice(
            [
                f"concat([{x}, {y}], axis={axis})",
                f"stack([{y}, {x}], axis={axis})",
                f"pad({x}, 1)",
                f"assign_at({x}, at[..., ::2], {y}[..., :1])",
            ]
        )

    def make_row_op(self, x, shape):
        if not shape:
            return None
        axis = self.choose_axis(shape)
        self.rounding_count += shape[axis]
        forms = [
            f"cumulative_sum({x}, axis={axis})",
            f"take({x}, arange(8, dtype=int32) * 5 % {shape[axis]}, axis={axis})",
        ]
        floats = [f"F.softmax({x}, {axis})", f"F.layer_norm({x}, {shape[-1:]}, eps=0.5)"]
        return self.random.choice(forms + floats * self.is_float)
