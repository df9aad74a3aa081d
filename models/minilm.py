"""sentence-transformers/all-MiniLM-L6-v2 from huggingface.co, on padded sentences with their mask.

A U55 cannot look up a table by index, so the model starts at the embedded tokens. It needs minilm.tuning.toml to pass.
"""

import functools
import itertools
import random
import re

import torch
from torch import nn

from toolchain import Case

SLOW = True
REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
LENGTH, WIDTH, HEADS = 24, 384, 12
PARTS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "first_norm": "attention.output.LayerNorm",
    "widen": "intermediate.dense",
    "narrow": "output.dense",
    "second_norm": "output.LayerNorm",
}
# The sentences are made from these parts. Those for calibration share no subject, deed or ending with the others.
FOR_CALIBRATION = (
    ("The old farmer", "My sister", "A delivery robot", "Nobody", "Our new neighbours", "The committee", "She", "You"),
    ("turned off the lights", "ordered coffee", "lost the keys", "called a doctor", "paid 40 dollars", "left"),
    (".", " before the storm.", " because the train to Berlin was late again.", " on Friday, didn't they?", "!"),
)
HELD_OUT = (
    ("A tired nurse", "The children", "He", "Every driver in town", "Her grandfather"),
    ("opened the window", "played chess", "repaired two bicycles", "asked for help", "set an alarm"),
    (" today.", " while it was raining outside.", " at half past seven, as usual.", "?"),
)


@functools.cache
def download():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    with open(hf_hub_download(REPOSITORY, "vocab.txt"), encoding="utf-8") as words:
        vocabulary = {word.rstrip("\n"): number for number, word in enumerate(words)}
    return load_file(hf_hub_download(REPOSITORY, "model.safetensors")), vocabulary


class Layer(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.first_norm, self.second_norm = (nn.LayerNorm(WIDTH, eps=1e-12) for _ in range(2))
        weights, kinds = download()[0], ("weight", "bias")
        names = {f"{ours}.{kind}": f"{theirs}.{kind}" for ours, theirs in PARTS.items() for kind in kinds}
        self.load_state_dict({ours: weights[f"encoder.layer.{number}.{theirs}"] for ours, theirs in names.items()})

    def forward(self, x, mask):
        query, key, value = (
            part(x).view(1, LENGTH, HEADS, -1).transpose(1, 2) for part in (self.query, self.key, self.value)
        )
        scores = query @ key.transpose(2, 3) * (WIDTH // HEADS) ** -0.5 + mask
        x = self.first_norm(x + self.mix((scores.softmax(-1) @ value).transpose(1, 2).reshape(1, LENGTH, WIDTH)))
        return self.second_norm(x + self.narrow(nn.functional.gelu(self.widen(x))))


class Encoder(nn.Module):
    def __init__(self, depth, *, pooled):
        super().__init__()
        self.layers, self.pooled = nn.ModuleList(map(Layer, range(depth))), pooled

    def forward(self, x, keep):
        mask = (1 - keep)[:, None, None, :] * torch.finfo(torch.float32).min
        for layer in self.layers:
            x = layer(x, mask)
        # Only its direction counts, so it is not divided by the number of tokens.
        return (x * keep[..., None]).mean(1) if self.pooled else x


def word_pieces(sentence, vocabulary):
    """BERT's tokens for plain English: the longest known piece of each word, again and again."""
    for word in re.findall(r"\w+|\S", sentence.lower()):
        prefix = ""
        while word:
            length = next(size for size in range(len(word), 0, -1) if prefix + word[:size] in vocabulary)
            yield prefix + word[:length]
            word, prefix = word[length:], "##"


def embedded(sentence):
    weights, vocabulary = download()
    tokens = ["[CLS]", *word_pieces(sentence, vocabulary), "[SEP]"]
    numbers = [vocabulary[token] for token in tokens + ["[PAD]"] * (LENGTH - len(tokens))]
    x = weights["embeddings.word_embeddings.weight"][numbers] + weights["embeddings.token_type_embeddings.weight"][0]
    x = x + weights["embeddings.position_embeddings.weight"][:LENGTH]
    norm = (weights[f"embeddings.LayerNorm.{kind}"] for kind in ("weight", "bias"))
    return nn.functional.layer_norm(x, [WIDTH], *norm, eps=1e-12)[None], (torch.arange(LENGTH) < len(tokens)).float()[
        None
    ]


def sentences(parts, count):
    chosen = random.Random(0).sample(list(itertools.product(*parts)), count)
    return [embedded(f"{subject} {deed}{ending}") for subject, deed, ending in chosen]


def case(depth, **options):
    return Case(
        lambda: Encoder(depth, pooled=depth == 6),
        lambda: embedded("This is an example sentence."),
        calibration=lambda: sentences(FOR_CALIBRATION, 32),
        held_out=lambda: sentences(HELD_OUT, 8),
        targets="u55 u85",
        **options,
    )


CASES = {"two_layers": case(2, min_snr_db=25), "six_layers": case(6)}
