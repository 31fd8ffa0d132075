"""The peers of speed.py, written as their users would write them: peers.py NAME FORMAT HISTORY INPUT.

Each learns from HISTORY if it needs to, reads INPUT (- is stdin), and prints how many records it read and flagged.
"""

import json
import sys
from functools import partial

CHUNK_ROWS = 20_000
RATE = 0.001


def _with_pandas(fit, form, history, source):
    import numpy as np
    import pandas as pd

    def read(file, **how):
        return pd.read_csv(file, **how) if "csv" in form else pd.read_json(file, lines=True, convert_dates=False, **how)

    normal = read(history).to_numpy()
    score = fit(normal)
    threshold = np.quantile(score(normal), 1 - RATE)
    for chunk in read(source, chunksize=CHUNK_ROWS):
        yield len(chunk), int((score(chunk.to_numpy()) > threshold).sum())


def mahalanobis(*job):
    from sklearn.covariance import EmpiricalCovariance

    return _with_pandas(lambda normal: EmpiricalCovariance().fit(normal).mahalanobis, *job)


def isolation_forest(*job):
    from sklearn.ensemble import IsolationForest

    def fit(normal):
        forest = IsolationForest(random_state=0).fit(normal)
        return lambda x: -forest.score_samples(x)

    return _with_pandas(fit, *job)


def half_space_trees(_, history, source):
    """Like our fixed model it only scores, which is faster than River's usual scoring and learning."""
    from river.anomaly import HalfSpaceTrees

    with open(history) as file:
        normal = [json.loads(line) for line, _ in zip(file, range(2000), strict=False)]
    limits = {name: (min(row[name] for row in normal), max(row[name] for row in normal)) for name in normal[0]}
    trees = HalfSpaceTrees(limits=limits, seed=0)  # given limits, it needs no scaler
    for row in normal:
        trees.learn_one(row)
    threshold = max(map(trees.score_one, normal))
    for line in source:
        yield 1, trees.score_one(json.loads(line)) > threshold


def polars_parsing(form, history, source):
    """It is told the columns and their types, which spares it the guessing."""
    import polars as pl

    if "csv" in form:
        schema = dict.fromkeys(source.readline().decode().strip().split(","), pl.Float64)
        parse = partial(pl.read_csv, has_header=False, schema=schema)
    else:
        parse = partial(pl.read_ndjson, schema=pl.read_ndjson(history, n_rows=100).schema)
    while chunk := source.read(1 << 20) + source.readline():
        yield len(parse(chunk)), 0


def drain3(_, __, source):
    """It is handed the line without its time, and masks addresses and numbers, which makes it faster here."""
    from drain3 import TemplateMiner
    from drain3.masking import MaskingInstruction
    from drain3.template_miner_config import TemplateMinerConfig

    masks = (r"\b\d{1,3}(\.\d{1,3}){3}\b", r"\b\d+(\.\d+)?\b")
    config = TemplateMinerConfig()
    config.masking_instructions = [MaskingInstruction(mask, "*") for mask in masks]
    miner = TemplateMiner(config=config)
    for line in source:
        miner.add_log_message(line.decode().partition(" ")[2])
        yield 1, 0


if __name__ == "__main__":
    name, form, history, path = sys.argv[1:]
    records = flagged = 0
    with sys.stdin.buffer if path == "-" else open(path, "rb") as source:
        for more, more_flagged in globals()[name](form, history, source):
            records, flagged = records + more, flagged + more_flagged
    print(records, flagged)
