"""Triton's gRPC protocol, through tritonclient and NVIDIA's own Whisper client."""

import queue
import subprocess
import sys
import threading

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from benchmarks.harness.audio import SENTENCE, samples_of, silence, stock_speech, wav, wer
from benchmarks.harness.server import only, run, wait_for
from tests.support.rig import BlockingRecognizer, recorded, rigged
from tests.support.server import DATA

ENGLISH = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"


def address(server):
    return server.wait_for_log(r"gRPC is on (\S+)")[1]


@pytest.fixture
def stub(server):
    with triton.InferenceServerClient(address(server)) as client:
        yield client


def inputs(samples, prefix=ENGLISH, **others):
    arrays = {"WAV": samples[None], "TEXT_PREFIX": np.array([[prefix]], object)} | others
    return [
        triton.InferInput(name, each.shape, np_to_triton_dtype(each.dtype)).set_data_from_numpy(
            each
        )
        for name, each in arrays.items()
    ]


def text_of(result):
    [text] = result.as_numpy("TRANSCRIPTS")
    return text.decode()


@pytest.mark.parametrize("name", ["whisper", "whisper_bls", "whisper_bls_async"])
def test_each_name_is_ready_described_and_hears_only_up_to_wav_lens(stub, spoken, name):
    assert stub.is_server_live() and stub.is_server_ready() and stub.is_model_ready(name)
    assert not stub.is_model_ready("resnet")
    assert stub.get_server_metadata().name == "speechgate"
    assert [each.name for each in stub.get_model_metadata(name).outputs] == ["TRANSCRIPTS"]
    once = samples_of(spoken)
    given = inputs(np.tile(once, 2), WAV_LENS=np.array([[len(once)]], np.int32))
    result = stub.infer(name, given, request_id="7")
    assert wer(SENTENCE, text_of(result)) < 0.25
    assert result.get_response().id == "7"


def test_hot_words_and_the_language_are_read_from_the_prefix(stub):
    samples = samples_of(stock_speech("Please call Kathryn Smyth today."))
    hot = f"<|startofprev|>Kathryn Smyth{ENGLISH}"
    assert "Kathryn" not in text_of(stub.infer("whisper", inputs(samples, "")))
    assert "Kathryn" in text_of(stub.infer("whisper", inputs(samples, hot)))
    with pytest.raises(InferenceServerException, match="xx"):
        stub.infer("whisper", inputs(samples, ENGLISH.replace("|en|", "|xx|")))


def test_the_task_is_read_from_the_prefix(stub, data):
    samples = samples_of((data / "multilingual/fleurs-de-000.ogg").read_bytes())
    german = ENGLISH.replace("|en|", "|de|")
    heard, translated = (
        text_of(stub.infer("whisper", inputs(samples, german.replace("transcribe|", task))))
        for task in ("transcribe|", "translate|")
    )
    assert " the " in translated
    assert " the " not in heard


def test_a_stream_gives_the_text_so_far_survives_a_bad_request_and_answers_silence(stub, spoken):
    replies, twice = queue.Queue(), np.tile(np.pad(samples_of(spoken), (0, 16_000 * 40)), 2)
    stub.start_stream(lambda result, error: replies.put(error or text_of(result)))
    for samples in (twice, silence(1).astype(np.float64), silence(1)):
        stub.async_stream_infer("whisper_bls", inputs(samples))
    first, whole, error, nothing = (replies.get(timeout=120) for _ in range(4))
    assert whole.startswith(first)
    assert wer(f"{SENTENCE} {SENTENCE}", whole) < 0.25
    assert "FP32" in str(error)
    assert nothing == ""


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"WAV": np.zeros((1, 9), np.int16)}, "FP32"),
        ({"WAV": np.zeros((2, 9), np.float32)}, "shape"),
        ({"WAV": np.zeros((1, 0), np.float32)}, "shape"),
        ({"WAV": np.full((1, 9), np.nan, np.float32)}, "finite"),
        ({"WAV_LENS": np.array([[16_001]], np.int32)}, "WAV_LENS"),
        ({"WAV_LENS": np.array([[-1]], np.int32)}, "WAV_LENS"),
        ({"TEXT_PREFIX": np.array([[b"\xff"]], object)}, "UTF-8"),
        ({"AUDIO": np.zeros(1, np.float32)}, "AUDIO"),
    ],
)
def test_bad_tensors_are_invalid_arguments(stub, tensors, cause):
    with pytest.raises(InferenceServerException, match=cause) as raised:
        stub.infer("whisper", inputs(silence(1), **tensors))
    assert raised.value.status() == "StatusCode.INVALID_ARGUMENT"


def test_typed_contents_are_read_and_bytes_that_miss_their_shape_are_refused(server, spoken):
    samples = samples_of(spoken)
    tensor = {"name": "WAV", "datatype": "FP32", "shape": [1, len(samples)]}
    with grpc.insecure_channel(address(server)) as channel:
        infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
        typed = [tensor | {"contents": {"fp32_contents": samples}}]
        assert (
            b"lazy dog" in infer(service_pb2.ModelInferRequest(inputs=typed)).raw_output_contents[0]
        )
        with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
            infer(service_pb2.ModelInferRequest(inputs=[tensor], raw_input_contents=[b"abc"]))


def test_the_key_and_the_deadline_apply(spoken, caplog):
    caplog.set_level("INFO", "speechgate")
    given, key = inputs(samples_of(spoken)), {"authorization": "Bearer secret"}
    with rigged(model := BlockingRecognizer(), grpc_port=0) as rig:
        where = caplog.text.split("gRPC is on ")[1].split()[0]
        with triton.InferenceServerClient(where) as client:
            assert client.is_server_ready()
            for call in (client.get_server_metadata, lambda: client.infer("whisper", given)):
                with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                    call()
            errors = queue.Queue()
            client.start_stream(lambda result, error: errors.put(error))
            assert "UNAUTHENTICATED" in str(errors.get(timeout=20))
            with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
                client.infer("whisper", given, headers=key, client_timeout=0.5)
            wait_for(lambda: not rig.core.requests.active)
            model.gate.set()
            assert text_of(client.infer("whisper", given, headers=key)) == "Words."
            assert recorded(rig, "ok")["operation"] == "triton"


def test_a_message_counts_against_memory_only_until_its_audio_is_spooled(spoken, caplog):
    caplog.set_level("INFO", "speechgate")
    given, key = inputs(np.tile(samples_of(spoken), 8)), {"authorization": "Bearer secret"}
    with rigged(model := BlockingRecognizer(), grpc_port=0, max_memory_bytes=10**6) as rig:
        where, memory = caplog.text.split("gRPC is on ")[1].split()[0], rig.core.admission.memory
        with triton.InferenceServerClient(where) as client:
            with memory.hold() as other, pytest.raises(InferenceServerException) as refused:
                other.resize(900_000)
                client.infer("whisper", given, headers=key)
            assert refused.value.status() == "StatusCode.RESOURCE_EXHAUSTED"
            assert "max_memory_bytes" in refused.value.message()

            results = queue.Queue()
            client.async_infer(
                "whisper", given, lambda result, error: results.put(result), headers=key
            )
            wait_for(lambda: model.clips)
            assert memory.taken.total() == 0
            assert next(iter(rig.core.requests.active)).spooled > 10**6
            model.gate.set()
            assert text_of(results.get(timeout=20)).startswith("Words.")


def test_callers_that_send_nothing_do_not_keep_others_from_being_read(server, stub, spoken):
    done = threading.Event()
    with grpc.insecure_channel(address(server)) as channel:
        infer = channel.stream_unary("/inference.GRPCInferenceService/ModelInfer")
        silent = [infer.future(iter(done.wait, True)) for _ in range(2)]
        try:
            wait_for(lambda: server.metric("requests_in_flight", operation="triton") == 2)
            result = stub.infer("whisper", inputs(samples_of(spoken)), client_timeout=40)
            assert wer(SENTENCE, text_of(result)) < 0.25
        finally:
            for call in silent:
                call.cancel()
            done.set()


def test_a_port_in_use_stops_start_up_with_one_message(server):
    result = run("serve", "--port=0", f"--grpc-port={address(server).split(':')[1]}", *only())
    assert result.returncode == 1
    assert "--grpc-port" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("flags", [[], ["--streaming"]])
def test_nvidias_client_works_unchanged_in_parallel_on_minutes(server, spoken, tmp_path, flags):
    if not (script := DATA.parent / "reference/triton_whisper_client.py").is_file():
        pytest.skip("needs TensorRT-LLM's Whisper client in ../shared/reference")
    minutes = np.tile(np.pad(samples_of(spoken), (0, 16_000 * 45)), 3)
    (audio := tmp_path / "long.wav").write_bytes(wav(minutes))
    options = [f"--server-port={address(server).split(':')[1]}", "--server-addr=127.0.0.1"]
    command = [sys.executable, script, f"--audio-path={audio}", "--num-tasks=3", *options, *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("'lazy'") == 9
