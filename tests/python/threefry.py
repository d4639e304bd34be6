"""Treadle's random stream in NumPy: element i of call n is Threefry-2x32-20 of (i, n)."""

import numpy as np

ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
WORD_MODULUS = 2**32
HALF_PRECISION_FORMATS = {"float16": (11, 2.0**-24), "bfloat16": (8, 2.0**-133)}


def threefry(counter, key):
    """Returns two words. `counter` is two words or arrays of words, and `key` is two words."""
    schedule = [*key, key[0] ^ key[1] ^ 0x1BD11BDA]
    a, b = (np.asarray(word, "u8") for word in counter)
    for block in range(6):
        a = (a + schedule[block % 3]) % WORD_MODULUS
        b = (b + schedule[(block + 1) % 3] + block) % WORD_MODULUS
        for bits in ROTATIONS[block % 2] if block < 5 else ():
            a = (a + b) % WORD_MODULUS
            b = (b << bits | b >> 32 - bits) % WORD_MODULUS ^ a
    return a, b


def _to_unit_interval(word):
    return (word >> 8) / 2**24


class Stream:
    def __init__(self, seed=0):
        self.seed(seed)

    def seed(self, seed):
        self.key, self.call_count = (seed % WORD_MODULUS, seed // WORD_MODULUS), 0

    def _generate_words(self, shape):
        self.call_count += 1
        indices = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        return threefry((indices, self.call_count - 1), self.key)

    def _generate_unit_float64(self, shape):
        high_word, low_word = self._generate_words(shape)
        return ((high_word << 32 | low_word) >> 11) / 2**53

    def uniform(self, low=0.0, high=1.0, *, shape, dtype=None):
        if dtype == "float64":
            return low + (high - low) * self._generate_unit_float64(shape)
        samples = low + (high - low) * _to_unit_interval(self._generate_words(shape)[0])
        if dtype not in HALF_PRECISION_FORMATS:
            return samples
        # Rounding down makes every value as likely as the interval that it starts.
        significand_bits, min_spacing = HALF_PRECISION_FORMATS[dtype]
        spacing = np.maximum(np.ldexp(1.0, np.frexp(samples)[1] - significand_bits), min_spacing)
        return np.floor(samples / spacing) * spacing

    def normal(self, loc=0.0, scale=1.0, *, shape, dtype=None):
        if dtype == "float64":
            radius = np.sqrt(-2 * np.log(1 - self._generate_unit_float64(shape)))
            return loc + scale * radius * np.cos(2 * np.pi * self._generate_unit_float64(shape))
        a, b = self._generate_words(shape)
        radius = np.sqrt(
            -2 * np.log((a.astype("f4") + np.float32(0.5)).astype("f8") / WORD_MODULUS)
        )
        return loc + scale * radius * np.cos(2 * np.pi * (_to_unit_interval(b) - 0.5))

    def randint(self, low, high, *, shape, dtype=None):
        a, b = (np.asarray(word).astype(object) for word in self._generate_words(shape))
        return np.asarray(low + (a * WORD_MODULUS + b) * (high - low) // WORD_MODULUS**2).astype(
            "i8"
        )

    def permutation(self, n, dtype=None):
        return np.argsort(self._generate_words((n,))[0], stable=True)


stream = Stream()
