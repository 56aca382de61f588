import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hrpm_jax.report.execution_plots import daily_savings
from hrpm_jax.report.page import write_evaluation_report, write_report
from hrpm_jax.report.scores import Scores
from tests.report.made import NETWORK, RULE, execution

FORMATS = Path(__file__).parents[1] / "formats"


def page_of(folder):
    page = (folder / "report.html").read_text()
    return re.sub(r"base64,[^\"]*", "", page), re.findall("<h2>(.*)</h2>", page)


@pytest.mark.parametrize("version", [1, 2])
def test_the_page_of_an_older_run_claims_no_decision(tmp_path, version):
    run = shutil.copytree(FORMATS / f"v{version}" / "run", tmp_path / "run")
    write_report(run)
    page, titles = page_of(run)
    assert titles[:2] == ["Verdict", "Assumptions and repairs"] and "The tuned rules" not in titles
    assert "records no decision" in page and "Deploy" not in page and "recorded the markout only at" in page
    assert ("did not count messages" in page) == (version == 1)


def test_a_backtest_opens_with_the_portfolios_verdict(tmp_path):
    run = shutil.copytree(FORMATS / "v2" / "run", tmp_path / "run")
    (run / "deployment.json").write_text(json.dumps(NETWORK))
    write_report(run, "bdq")
    page, titles = page_of(run)
    assert titles[:3] == ["Verdict", "Assumptions and repairs", "Performance"] and titles.count("Verdict") == 1
    assert re.search(r'<h2>Execution</h2>\s*<p class="headline \w+">Deploy the network', page)


@pytest.mark.parametrize(("deployment", "days"), [(RULE, 10), (None, 1)])
def test_an_evaluation_needs_only_its_own_files(tmp_path, deployment, days):
    manifest = json.loads((FORMATS / "v2" / "run" / "run.json").read_text())
    stage = manifest["stages"]["executor"] | {"provenance": "The source.\nThe days.\nA note."}
    stage["settings"]["executor"] = str(tmp_path / "moved")
    stage["settings"]["data"]["step_seconds"] = 60
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"stages": {"evaluation": stage}}))
    costs = {"bdq": 5, "pegged": 5, "<b>mine": 2} | ({"bdq_rejected": 7} if deployment else {})
    pq.write_table(execution(costs, days, stocks=40, simulated=40), tmp_path / "execution.parquet")
    if deployment:
        (tmp_path / "deployment.json").write_text(json.dumps(deployment))
        rule = {"rule": "vwap", "size_adv": 0.01, "ticks": "all", "parameter": "blend", "value": 0.5}
        pq.write_table(pa.Table.from_pylist([rule]), tmp_path / "rules.parquet")
    write_evaluation_report(tmp_path)
    page, titles = page_of(tmp_path)
    assert titles[:3] == ["Verdict", "Assumptions and repairs", "Day by day"] and "<li>A note.</li>" in page
    assert ("Evaluation days confirm it" in page) == ("The tuned rules" in titles) == bool(deployment)
    assert "<th>1 minute</th>" in page and "30 seconds" not in page and "<summary>All 40 stocks" in page
    assert "&lt;b&gt;mine" in page and "<b>" not in page
    captions = re.findall("<figcaption>(.*?)</figcaption>", page)
    results = [caption for caption in captions if not caption.startswith(("vwap", "run.json"))]
    assert len(results) == 8 and all("simulated books" in caption for caption in results)


def test_the_daily_saving_and_its_sum_are_plotted():
    table = execution({"bdq": [0, 2], "pegged": lambda day, stock, size: 2 * day}, days=3)
    daily, _, running, _ = daily_savings(Scores.of(table), "bdq", "pegged").axes
    np.testing.assert_allclose([bar.get_height() for bar in daily.patches], [-1, 1, 3])
    np.testing.assert_allclose(running.lines[0].get_ydata(), [-1, 0, 3])
