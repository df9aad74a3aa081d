"""An LSTM over 4 steps of 16 features, and a classifier on its last state. Random weights."""

from _networks import untrained
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(16, 32, batch_first=True)
        self.head = nn.Linear(32, 5)

    def forward(self, sequence):
        states, _ = self.lstm(sequence)
        return self.head(states[:, -1])


CASES = {"default": untrained(Tagger, 1, 4, 16)}
