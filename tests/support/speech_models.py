"""Speech models whose published weights cannot be had in tests, and a stand-in for one's server."""

import json
import string
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.harness.audio import samples_of, silence, stock_speech, wav
from speechgate.engines.tts.piper.files import REPOSITORY, fetch_voices

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def steady_piper(folder, name="en_US-john-medium", speakers=False):
    """A copy of a voice without random sampling. With `speakers` it is conditioned as a
    multi-speaker voice is: by a term added inside its vocoder."""
    [source] = fetch_voices(REPOSITORY, [name]).values()
    config, model = json.loads(source.with_suffix(".onnx.json").read_text()), onnx.load(source)
    config["inference"] |= {"noise_scale": 0, "noise_w": 0}
    if speakers:
        config |= {"num_speakers": 2, "speaker_id_map": {"plain": 0, "altered": 1}}
        graph, terms = model.graph, np.zeros((2, 256, 1), np.float32)
        terms[1] = np.random.default_rng(0).normal(0, 0.02, (256, 1))
        for tensor in graph.initializer:  # a one-speaker export has given this name to a weight
            tensor.name = "weight" if tensor.name == "sid" else tensor.name
        for node in graph.node:
            node.input[:] = ["weight" if name == "sid" else name for name in node.input]
        graph.input.append(helper.make_tensor_value_info("sid", onnx.TensorProto.INT64, [1]))
        graph.initializer.append(numpy_helper.from_array(terms, "terms"))
        at, node = next(each for each in enumerate(graph.node) if "conv_pre" in each[1].name)
        graph.node.insert(at + 1, helper.make_node("Add", ["plain", "term"], [node.output[0]]))
        graph.node.insert(0, helper.make_node("Gather", ["terms", "sid"], ["term"]))
        node.output[0] = "plain"
    onnx.save(model, folder / "steady.onnx")
    (folder / "steady.onnx.json").write_text(json.dumps(config))
    return folder / "steady.onnx"


def relabelled_piper(folder, code):
    """An English voice that reads another language's phonemes, at another sample rate."""
    [source] = fetch_voices(REPOSITORY, ["en_US-ljspeech-medium"]).values()
    config = json.loads(source.with_suffix(".onnx.json").read_text())
    config["language"]["code"], config["espeak"]["voice"] = code, code[:2]
    config["audio"]["sample_rate"] = 16_000
    config["inference"] |= {"noise_scale": 0, "noise_w": 0}
    (file := folder / f"{code}.onnx").symlink_to(source)
    (folder / f"{code}.onnx.json").write_text(json.dumps(config))
    return file


def tiny_coqui(folder):
    """A VITS with random weights, two speakers, two languages, and an encoder to clone with."""
    import torch
    from TTS.encoder.configs.speaker_encoder_config import SpeakerEncoderConfig
    from TTS.encoder.utils.generic_utils import setup_encoder_model
    from TTS.tts.configs.vits_config import VitsConfig
    from TTS.tts.models.vits import Vits, VitsArgs

    torch.manual_seed(0)
    encoder = SpeakerEncoderConfig(
        num_loader_workers=0, num_classes_in_batch=1, num_utter_per_class=1
    )
    encoder.model_params |= {"proj_dim": 8, "lstm_dim": 8, "num_lstm_layers": 1}
    encoder.save_json(folder / "encoder.json")
    torch.save({"model": setup_encoder_model(encoder).state_dict()}, folder / "encoder.pth")
    vectors = {
        name: {"name": name, "embedding": torch.randn(8).tolist()} for name in ("ann", "bob")
    }
    (folder / "speakers.json").write_text(json.dumps(vectors))
    arguments = VitsArgs(
        hidden_channels=32,
        hidden_channels_ffn_text_encoder=32,
        num_layers_text_encoder=1,
        upsample_initial_channel_decoder=64,
        init_discriminator=False,
        use_sdp=False,
        length_scale=2,
        inference_noise_scale=0,
        use_d_vector_file=True,
        d_vector_file=[str(folder / "speakers.json")],
        d_vector_dim=8,
        speaker_encoder_config_path=str(folder / "encoder.json"),
        speaker_encoder_model_path=str(folder / "encoder.pth"),
        use_language_embedding=True,
    )
    config = VitsConfig(model_args=arguments, use_phonemes=False, languages=["en", "fr-fr"])
    model = Vits(config)
    for name, tensor in model.waveform_decoder.named_parameters():
        # Random biases would drown its input, and leave a constant level in place of a sound.
        tensor.data *= 0 if name.endswith("bias") else 30 if "conv_post" in name else 1
    model.config.save_json(folder / "config.json")
    torch.save({"model": model.state_dict()}, folder / "model.pth")
    return folder


def tiny_xtts(folder):
    """An XTTS with random weights and, like most fine-tuned ones, no speakers of its own."""
    import torch
    from tokenizers import Tokenizer, models
    from TTS.tts.configs.xtts_config import XttsArgs, XttsConfig
    from TTS.tts.layers.xtts.tokenizer import VoiceBpeTokenizer
    from TTS.tts.models.xtts import Xtts

    torch.manual_seed(0)
    tokenizer = Tokenizer(models.BPE({"[UNK]": 0}, [], unk_token="[UNK]"))
    tokenizer.add_tokens(["[START]", "[STOP]", "[SPACE]", *string.ascii_lowercase])
    tokenizer.save(str(folder / "vocab.json"))
    arguments = XttsArgs(
        gpt_layers=1,
        gpt_n_model_channels=64,
        gpt_n_heads=2,
        gpt_max_audio_tokens=8,
        gpt_use_perceiver_resampler=True,
        decoder_input_dim=64,
    )
    model = Xtts(XttsConfig(model_args=arguments, gpt_cond_len=2, gpt_cond_chunk_len=1))
    model.tokenizer = VoiceBpeTokenizer(folder / "vocab.json")
    model.init_models()
    model.config.save_json(folder / "config.json")
    torch.save({"model": model.state_dict()}, folder / "model.pth")
    return folder


class _Sovits(BaseHTTPRequestHandler):
    """Answers as api_v2.py does. Its speech is Piper's, at a pitch for each reference."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        rate = {"/refs/ann.wav": 32_000, "/refs/bob.wav": 30_000}.get(body["ref_audio_path"])
        status, reply = 200, wav(silence(1))  # what a failed inference gives
        if self.path != "/tts" or not (rate and body["text_lang"] and body["prompt_lang"]):
            status, reply = 400, b'{"message": "tts failed", "Exception": "no such reference"}'
        elif "Fail" not in body["text"]:
            reply = wav(samples_of(stock_speech(body["text"]), rate), 32_000)
        self.send_response(status)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *arguments):
        pass


@contextmanager
def sovits_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Sovits) as server:
        server.bodies, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def sovits_table(url):
    return (
        f'[[tts]]\nmodel = "sovits"\nurl = "{url}"\n'
        '[tts.references.ann]\naudio = "/refs/ann.wav"\ntext = "Hello there."\n'
        '[tts.references.bob]\naudio = "/refs/bob.wav"\n'
    )
