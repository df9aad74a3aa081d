"""Speech and sound."""

import torch
from _zoo import noise, untrained
from torch import nn

_SMALL = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 96}


def conformer() -> nn.Module:
    from torchaudio.models.conformer import ConformerLayer

    return ConformerLayer(48, 96, 3, 15)


def conv_tasnet() -> nn.Module:
    from torchaudio.models import ConvTasNet

    return ConvTasNet(enc_num_feats=32, msk_num_feats=16, msk_num_hidden_feats=32, msk_num_layers=3, msk_num_stacks=1)


def deepspeech() -> nn.Module:
    from torchaudio.models import DeepSpeech

    return DeepSpeech(n_feature=26, n_hidden=64, n_class=29)


def whisper() -> nn.Module:
    from transformers import WhisperConfig, WhisperModel

    sizes = {"encoder_layers": 2, "encoder_attention_heads": 3, "encoder_ffn_dim": 96, "max_source_positions": 50}
    return WhisperModel(WhisperConfig(d_model=48, decoder_layers=1, decoder_attention_heads=3, **sizes)).encoder


def wav2vec2() -> nn.Module:
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    return Wav2Vec2ForCTC(
        Wav2Vec2Config(conv_dim=[32] * 7, num_conv_pos_embeddings=16, num_conv_pos_embedding_groups=4, **_SMALL)
    )


def spectrogram_transformer() -> nn.Module:
    from transformers import ASTConfig, ASTForAudioClassification

    return ASTForAudioClassification(ASTConfig(max_length=56, num_mel_bins=46, num_labels=10, **_SMALL))


CASES = {
    "conformer": untrained(conformer, lambda: (torch.randn(24, 1, 48), None)),
    "conv_tasnet": untrained(conv_tasnet, noise(1, 1, 800)),
    "deepspeech": untrained(deepspeech, noise(1, 1, 6, 26)),
    "whisper_encoder": untrained(whisper, noise(1, 80, 100)),
    "wav2vec2": untrained(wav2vec2, noise(1, 4000)),
    "spectrogram_transformer": untrained(spectrogram_transformer, noise(1, 56, 46)),
}
