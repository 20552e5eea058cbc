"""Inputs for the models of text and speech: sentences of Python's manual, tokenized or spoken."""

import random
import re
import subprocess
import wave
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import transformers

SENTENCES, CLIPS = 132, 16
VOICES = ("slt", "rms", "awb")
"""Those of the speech synthesizer `flite` that have Whisper's sample rate."""


def sentences() -> list[str]:
    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][A-Za-z ,-]{30,400}\.", text)))
    return random.Random(0).sample(found, SENTENCES)


def text(path: Path, model: str, tokens: int) -> None:
    tokenize = transformers.AutoTokenizer.from_pretrained(model)
    batch = tokenize(sentences(), padding="max_length", truncation=True, max_length=tokens)
    np.savez(path, **{name: np.array(rows, np.int64) for name, rows in batch.items()})


def speech(path: Path, model: str) -> None:
    """Clips of one to six sentences, so that some are mostly silence and some are full."""
    script, clips, file = iter(sentences()), [], str(path.with_suffix(".wav"))
    for i in range(CLIPS):
        words = " ".join(next(script) for _ in range(1 + i % 6))
        subprocess.check_call(["flite", "-voice", VOICES[i // 2 % 3], "-t", words, "-o", file])
        with wave.open(file) as audio:
            clips.append(np.frombuffer(audio.readframes(-1), "<i2") / 2**15)
    extract = transformers.WhisperFeatureExtractor.from_pretrained(model)
    np.savez(path, **extract(clips, sampling_rate=16000, return_tensors="np"))
