"""The catalog's schedulers and voices, around stand-in engines."""

from speechgate.app.config.settings import Settings
from speechgate.app.serving.core import Core
from speechgate.core.models import ModelTask
from tests.support.rig import BlockingSynthesizer, offer


def catalog_of(devices, **settings):
    core = Core(Settings(**settings), cores=1)
    for number, device in enumerate(devices):
        engine = BlockingSynthesizer()
        engine.device = device
        offer(core, ModelTask.TTS, f"model{number}", engine)
    return core.catalog


def test_models_on_one_gpu_share_a_scheduler_and_remote_models_do_not():
    catalog = catalog_of(["cuda:0", "cuda:0", "cuda:1", "remote", "remote"])
    schedulers = [model.scheduler for model in catalog.models(ModelTask.TTS)]
    assert [*map(schedulers.index, schedulers)] == [0, 0, 2, 3, 4]


def test_an_alias_is_listed_only_if_the_model_has_its_voice():
    catalog = catalog_of(["cpu"], voice_aliases={"narrator": "only", "stranger": "elsewhere"})
    assert [voice.name for voice in catalog.voices([*catalog])] == ["only", "narrator"]
