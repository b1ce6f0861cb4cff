from types import SimpleNamespace

import torch
from helpers import bent_vae, flat
from hypothesis import given
from hypothesis import strategies as st
from nflows.transforms import PiecewiseRationalQuadraticCDF, Transform
from stock import StockVAE
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from ccrl_avalanche import Criterion
from ccrl_avalanche.models.spline import DomainSpline
from ccrl_avalanche.models.vae import VAE


def reference_spline(raw, bins=8, bound=5.0):
    spline = PiecewiseRationalQuadraticCDF([len(raw)], bins, "linear", bound).to(raw.dtype)
    parts = raw.detach().split(bins, -1)
    spline.unnormalized_widths.data, spline.unnormalized_heights.data, spline.unnormalized_derivatives.data = parts
    return spline


@given(st.integers(0, 999), st.integers(1, 4), st.integers(2, 10), st.floats(0, 3), st.sampled_from([1.0, 5.0]))
def test_spline_equals_nflows_in_value_log_determinant_and_gradient(seed, features, bins, size, bound):
    torch.manual_seed(seed)
    raw = (size * torch.randn(3, features, 3 * bins - 1).double()).requires_grad_()
    z, index = (0.7 * bound * torch.randn(60, features).double()).requires_grad_(), torch.arange(60) % 3
    pull = torch.randn(60, features).double()
    spline = DomainSpline(bins, bound)
    value, log_det = spline(z, (raw, index))
    raw_gradient, z_gradient = torch.autograd.grad((value * pull).sum() + log_det.sum(), [raw, z])
    assert isinstance(spline, Transform)
    for u in range(3):
        reference, rows = reference_spline(raw[u], bins, bound), index == u
        expected, expected_log_det = reference(z[rows])
        total = (expected * pull[rows]).sum() + expected_log_det.sum()
        *own, inputs = torch.autograd.grad(total, [*reference.parameters(), z])
        assert_close((value[rows], log_det[rows]), (expected, expected_log_det))
        assert_close((raw_gradient[u], z_gradient[rows]), (torch.cat(own, -1), inputs[rows]), rtol=1e-6, atol=1e-6)


def test_spline_starts_as_the_identity_and_inverts_float32_input():
    spline, z, index = DomainSpline(), torch.linspace(-7, 7, 400).view(-1, 2), torch.zeros(200, dtype=torch.long)
    assert_close(spline(z, (spline.identity(2)[None], index)), (z, torch.zeros(200)))
    raw = 2 * torch.randn(1, 2, 23)
    back, _ = spline.inverse(z, (raw, index))
    assert_close(spline(back.double(), (raw.double(), index))[0].float(), z, atol=1e-3, rtol=0)


def test_spline_passes_nan_on_and_has_a_zero_gradient_in_its_tails():
    raw, index = torch.randn(1, 1, 23, requires_grad=True), torch.zeros(2, dtype=torch.long)
    value, log_det = DomainSpline()(torch.tensor([[torch.nan], [0.0]]), (raw, index))
    assert value[0].isnan() and log_det[0].isnan()
    value, log_det = DomainSpline()(torch.tensor([[-9.0], [1e30]]), (raw, index))
    assert not torch.autograd.grad(value.sum() + log_det.sum(), raw)[0].any()


def test_vae_equals_table_a1_built_from_stock_layers():
    ours, stock = bent_vae(), StockVAE()
    stock.splines.extend(reference_spline(raw) for raw in ours.domains)
    for half in ("encoder", "decoder"):
        torch.nn.utils.vector_to_parameters(getattr(ours, half).flat.detach(), getattr(stock, half).parameters())
    x, domain, results = torch.randn(90, 4) / 2, torch.arange(90) % 3, []
    for model in (ours, stock):
        torch.manual_seed(1)
        Criterion()(terms := model(x, domain)).backward()
        results.append((terms, flat(p.grad for half in (model.encoder, model.decoder) for p in half.parameters())))
    assert_close(*results, rtol=1e-3, atol=1e-4)


def test_kl_terms_equal_the_closed_form_under_identity_splines():
    model, x = VAE(4, 4, 2, alpha=1, beta=1), torch.tensor([[0.1, -0.2, 0.3, 0.1]])
    mean, log_variance = model.encoder(x)[0].chunk(2)
    exact = kl_divergence(Normal(mean, (log_variance / 2).exp()), Normal(0, 1))
    terms = model(x.expand(100_000, -1), torch.zeros(100_000, dtype=torch.long)).mean(0)
    assert_close(terms[1:], torch.stack([exact[2:].sum(), exact[:2].sum()]), atol=0.02, rtol=0)


def test_samples_come_from_each_domains_own_prior():
    model = bent_vae(2)
    model.decoder = torch.nn.Identity()
    z = model.sample(torch.ones(20_000, dtype=torch.long))
    base = torch.cat([reference_spline(model.domains[1])(z[:, :2])[0], z[:, 2:]], 1)
    assert_close((base.mean(0), base.std(0)), (torch.zeros(4), torch.ones(4)), atol=0.03, rtol=0)


def test_evaluation_makes_no_parameters_and_still_samples():
    model, x, unseen = VAE(4, 4, 2).eval(), torch.randn(5, 4), torch.full((5,), 7)
    model.adaptation(SimpleNamespace(task_labels=[7]))
    assert not torch.equal(model(x, unseen), model(x, unseen))
    assert len(model.domains) == 0


def test_criterion_honours_a_changed_reduction():
    criterion, terms = Criterion(), torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    assert criterion(terms, None) == 5
    criterion.reduction = "none"
    assert criterion(terms, None).tolist() == [3, 7]


def test_a_subclass_must_promise_again_that_it_is_traceable():
    assert VAE.traceable and not type("Mine", (VAE,), {}).traceable
