"""Follows docs/adding-an-engine.md, on a copy of the package."""

import re
import shutil

import numpy as np
import pytest

from benchmarks.harness.audio import decoded
from benchmarks.harness.server import serve
from tests.support.outside import ROOT


def test_the_docs_toy_engine_speaks_after_one_folder_and_one_row(tmp_path):
    page = (ROOT / "docs/adding-an-engine.md").read_text()
    module, line, config = re.findall(r"```(?:python|text|toml)\n(.*?)```", page, re.S)
    module_path, table_path = re.findall(r"`(speechgate/\S+\.py)`:", page)
    shutil.copytree(ROOT / "speechgate", tmp_path / "speechgate")
    (tmp_path / module_path).parent.mkdir()
    (tmp_path / module_path).with_name("__init__.py").touch()
    (tmp_path / module_path).write_text(module)
    table = tmp_path / table_path
    table.write_text(table.read_text().replace("FAMILIES = [\n", "FAMILIES = [\n" + line))
    (tmp_path / "speechgate.toml").write_text(config)

    flags = ("--config=speechgate.toml", "--stt=none", "--embedding=none", "--rerank=none")
    with serve(*flags, cwd=tmp_path) as server:
        body = {"input": "It costs $20.", "response_format": "pcm"}
        reply = server.http.post("/v1/audio/speech", json=body).raise_for_status()

    samples = decoded(reply.content, "pcm")
    hertz = np.abs(np.fft.rfft(samples)).argmax() * 24_000 / len(samples)
    assert hertz == pytest.approx(880, abs=5)
    loud = np.abs(samples[: len(samples) // 240 * 240]).reshape(-1, 240).max(axis=1) > 0.1
    assert np.count_nonzero(loud[1:] & ~loud[:-1]) == 4
