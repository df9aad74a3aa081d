"""A keyword spotter that hears 20 ms at a time, and keeps its past frames and a running mean in buffers.

Its export trains it on made-up words, each of which is two tones in noise. docs/streaming.md uses it on WAV files.
"""

import torch
from _networks import TARGETS
from torch import nn

from toolchain import Case, Streams

RATE, FRAME, BANDS, WIDTH = 8000, 160, 16, 24
WORDS = {"down": (1900, 700), "go": (1300, 3100), "up": (700, 1900)}
"""The two pitches of each, in the order of the scores."""


class Spotter(nn.Module):
    def __init__(self):
        super().__init__()
        self.listen, self.score = nn.Conv1d(BANDS, WIDTH, 3), nn.Linear(WIDTH, len(WORDS))
        self.register_buffer("past", torch.zeros(1, BANDS, 2))
        self.register_buffer("heard", torch.zeros(1, WIDTH))

    def forward(self, bands):
        window = torch.cat((self.past, bands[..., None]), 2)
        heard = 0.9 * self.heard + 0.1 * self.listen(window).relu().flatten(1)
        self.past.copy_(window[..., 1:])
        self.heard.copy_(heard)
        return self.score(heard)

    def whole(self, clips):
        """The scores of the last call, for a batch of whole clips at once."""
        frames = self.listen(nn.functional.pad(clips.transpose(1, 2), (2, 0))).relu()
        return self.score(frames @ (0.1 * 0.9 ** torch.arange(frames.shape[2]).flip(0)))


def features(sound):
    """The loudness of each band in each frame. Firmware computes this on the CPU."""
    frames = sound[: len(sound) // FRAME * FRAME].view(-1, FRAME) * torch.hann_window(FRAME)
    return torch.fft.rfft(frames).abs()[:, 1:].view(len(frames), BANDS, -1).mean(2).log1p()


def say(word):
    times = torch.arange(8 * FRAME) / RATE
    tones = [torch.sin(2 * torch.pi * pitch * (0.95 + 0.1 * torch.rand(())) * times) for pitch in WORDS[word]]
    return torch.cat(tones) * (0.2 + 0.5 * torch.rand(())) + 0.05 * torch.randn(16 * FRAME)


def clips(rounds):
    return [features(say(word)) for word in list(WORDS) * rounds]


def trained():
    spotter, data, labels = Spotter(), torch.stack(clips(20)), torch.arange(len(WORDS)).repeat(20)
    optimizer = torch.optim.Adam(spotter.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(spotter.whole(data), labels).backward()
        optimizer.step()
    return spotter


CASES = {
    "default": Case(
        trained,
        lambda: clips(1)[0][:1],
        calibration=Streams(lambda: clips(5)),
        held_out=Streams(lambda: clips(3)),
        labels=list(WORDS) * 3,
        max_top1_drop=0,
        targets=TARGETS,
        cpu_ops=[],
    )
}
