"""Run by test_devices.py on several devices and hosts: raw gradients, then a whole run. No count divides by 4."""

import json
import sys
from pathlib import Path

import jax
import numpy as np

from hrpm_jax import api, hosts
from hrpm_jax.execution.agents.grid import GridLearner
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.execution.tuning import blank_rules
from hrpm_jax.workflows.executor import executor_learners
from hrpm_jax.workflows.samples import Sample, draw_samples

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    settings = api.settings(
        out=folder,
        bars=folder.parent / "bars.parquet",
        seeds=3,
        checks=1,
        machine=json.loads(sys.argv[2]),
        market={"session_minutes": 5},
        execution={"updates": 10, "simulated_days": 27, "windows": 7, "evidence": 0},
        portfolio={"updates": 5, "learners": ["hrpm"], "checkpoint": "last", "compare": False},
    )
    study, loaded, tapes = api.load_data(settings), [], Sample.tapes
    Sample.tapes = lambda sample: loaded.append(len(sample)) or tapes(sample)
    rules = blank_rules(3, Schedule.of(study.settings.execution))
    (learner,) = executor_learners(study, draw_samples(study), [(study.settings, rules)])(0)
    state = learner.init(jax.random.PRNGKey(0))
    state = state._replace(
        params=jax.tree.map(lambda field: field + 0.1 * jax.random.normal(state.key, field.shape), state.params)
    )
    gradients = np.concatenate(
        [np.ravel(each) for each in jax.tree.leaves(jax.jit(GridLearner.gradients)(learner, state))]
    )
    result = {"devices": jax.device_count(), "loaded": sum(loaded), "gradients": gradients.tolist()}
    api.run(settings)
    folder.with_name(f"{folder.name}_{jax.process_index()}.json").write_text(json.dumps(result))
    hosts.meet()
