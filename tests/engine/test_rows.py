import numpy as np
import polars as pl

from monitor.config import Settings
from monitor.config.settings import ModelSettings, SvmSettings, Threshold
from monitor.core.incident import Feedback, Incident, Signature
from monitor.core.records import INCIDENT, KEY, LABEL, TIME, Schema
from monitor.engine.training import train
from monitor.state.schema import Job

RANDOM = np.random.default_rng(0)
HISTORY = pl.DataFrame(RANDOM.normal(size=(2000, 2)), schema=["cpu", "io"]).with_columns(
    pl.lit(None, pl.Float64).alias(TIME), pl.lit(None, pl.String).alias(KEY)
)
BACKUP, LEAK, NEW = [0, 9.0], [3.2, 0], [-9.0, 0]


def fitted(history=HISTORY, settings=None, **more):
    schema = Schema(format="csv", is_log=False, time=None, numeric=("cpu", "io"))
    return train(Job(settings=settings or Settings(), schema=schema, plan={}, history=history, **more))


def incident(centre, features=("io", "gone", "cpu")):
    rows = [[io, None, cpu] for cpu, io in RANDOM.normal(centre, 0.1, (10, 2)).tolist()]
    signature = Signature(features=tuple(features), rows=rows)
    return Incident(id="a", stream="s", key=None, start=None, score=5, feature="", reasons=[], signature=signature)


def test_labelled_incidents_train_the_svm():
    x = np.array([[0, 0], BACKUP, LEAK, NEW])
    assert fitted().detector.density.rate(x).anomaly.tolist() == [False, True, False, True]
    model = fitted(feedback=Feedback(normal=[incident(BACKUP)], anomalous=[incident(LEAK) for _ in range(3)]))
    assert model.detector.density.rate(x).anomaly.tolist() == [False, False, True, True]


def test_too_few_usable_incidents_leave_the_svm_out():
    anomalous = [incident(LEAK), incident(LEAK), incident(LEAK, features="abc")]
    assert fitted(feedback=Feedback(anomalous=anomalous)).detector.density.svm is None


def test_samples_inside_incidents_are_not_learnt():
    faulty = pl.int_range(pl.len()) < 200
    model = fitted(HISTORY.with_columns(pl.col("io") + 9 * faulty, faulty.alias(INCIDENT)))
    assert model.summary["samples"] == 1800
    assert model.detector.density.rate(np.array([BACKUP])).anomaly.all()


def test_svm_from_labels_never_dismisses_what_nobody_called_normal():
    lax = Settings(threshold=Threshold(epsilon=0.02))
    model = fitted(settings=lax, feedback=Feedback(anomalous=[incident(LEAK) for _ in range(3)]))
    assert model.detector.density.svm
    assert model.detector.density.rate(np.array([[0, 0], [0, -2.4]])).anomaly.tolist() == [False, True]


def test_with_too_few_labelled_samples_the_svm_says_so_and_stays_out():
    labelled = HISTORY.head(400).with_columns((pl.int_range(400) < 4).alias(LABEL))
    model = fitted(settings=Settings(model=ModelSettings(svm=SvmSettings(kernel="rbf"))), validation=labelled)
    assert model.detector.density.svm is None
    assert "needs 5 labelled anomalies" in model.summary["notes"][-1]
