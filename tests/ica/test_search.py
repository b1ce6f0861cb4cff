"""When the flow's search goes on, and what may overrule its result."""

import numpy as np
import pytest
from plants import by_domain, from_stream

from ccrl_avalanche import ContinualICA
from ccrl_avalanche.evaluation.scores import matched_within
from ccrl_avalanche.ica.flow.search import Search
from ccrl_avalanche.ica.structure import sparse_shifts


@pytest.fixture
def batches(monkeypatch):
    """For each batch, whether it only polished a parent."""
    made, batch = [], Search.batch

    def noted(self, form, parent=None, alone=False):
        made.append(alone)
        return batch(self, form, parent, alone)

    monkeypatch.setattr(Search, "batch", noted)
    return made


def test_a_settled_update_only_polishes_unless_the_new_domain_misfits(batches):
    rows, test = from_stream("mixed_gauss[rows=300]", domains=14)(100)
    domains, first = by_domain(rows.x, rows), rows.domain < 13
    model = ContinualICA(2, n_latents=4, structure="independent", effort=0.6, random_state=0)
    model.fit(rows.x[first], domain=rows.domain[first])
    batches.clear()
    model.partial_fit(domains[13])
    assert batches == [True]
    assert matched_within(by_domain(model.transform(test.x)[:, :2], test), by_domain(test.causes, test)).min() > 0.9

    tied = model.transform(domains[0])
    tied[:, 1] = tied[:, 0] + 0.3 * tied[:, 0].std() * np.random.default_rng(0).normal(size=len(tied))
    model.set_params(effort=0.3).partial_fit(model.inverse_transform(tied), force=True)
    assert not all(batches)


def test_a_cause_that_is_narrow_inside_every_domain_is_not_taken_for_the_flows_error():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(7, 400, 3))
    z[..., 0] += 0.5 * z[..., 1] ** 2  # so that they seem to depend on each other, as errors do
    z[..., :2] = z[..., :2] * rng.uniform(0.03, 0.12, (7, 1, 2)) + rng.uniform(-2, 2, (7, 1, 2))
    turned = z.reshape(-1, 3) @ np.linalg.qr(rng.normal(size=(3, 3))).Q
    model = ContinualICA(effort=0.3, structure="independent", random_state=0)
    model.fit(np.maximum(turned, 0.3 * turned), domain=np.repeat(range(7), 400))
    assert "layers" in model.steps_["unmix"] and model.n_changing_ >= 2


def test_lines_among_the_raw_components_never_displace_a_flow_of_exact_columns(monkeypatch):
    asked = []
    monkeypatch.setattr(sparse_shifts, "find_shifts", lambda domains, changing: asked.append(domains))
    rows, _ = from_stream("mixed_gauss[rows=200,depth=4]", domains=6)(102)
    model = ContinualICA(2, effort=0.05, structure="independent", random_state=0).fit(rows.x, domain=rows.domain)
    assert "layers" in model.steps_["unmix"] and len(asked) == 1
