import copy
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import boardfit
from boardfit.models import Classification, as_batches
from boardfit.spec.training import TrainingSettings
from boardfit.training import Schedule, Term, loop, train
from boardfit.training.optimizer import orthogonalized


@pytest.fixture
def ticking(monkeypatch):
    """Each batch that is drawn takes ten seconds, by the loop's clock."""

    class Clock:
        now = 0

        def monotonic(self):
            return self.now

        def over(self, batches, fail_at=None):
            for count, batch in enumerate(itertools.cycle(as_batches(batches))):
                if count == fail_at:
                    raise KeyboardInterrupt
                self.now += 10
                yield batch

    monkeypatch.setattr(loop, "time", clock := Clock())
    return clock


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_training_learns_and_leaves_the_given_model_alone(network, batches, accuracy, optimizer):
    model = network(16, 32)
    before = copy.deepcopy(model.state_dict())
    trained = boardfit.finetune(model, data=batches, epochs=5, learning_rate=0.1, optimizer=optimizer)
    assert accuracy(model) < 60 < 95 < accuracy(trained)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not trained.training
    assert all(parameter.is_contiguous() for parameter in trained.parameters())


def test_one_learning_rate_suits_checkpoints_of_any_scale(network, batches):
    small, large = network(16, 32), network(16, 32)
    with torch.no_grad():
        large[1][0].weight *= 16
    small, large = (boardfit.finetune(m, data=batches, epochs=1, mixed_precision=False) for m in (small, large))
    torch.testing.assert_close(large[1][0].weight / 16, small[1][0].weight, atol=2e-4, rtol=0)
    assert (small[1][0].weight - network(16, 32)[1][0].weight).abs().max() > 1e-3


def test_the_clock_ends_a_training_before_its_steps_do(network, batches, ticking):
    trained = train(network(8), ticking.over(batches), Classification(), Schedule(steps=1000, seconds=100))
    assert trained[0][1].num_batches_tracked == 9


def test_an_interrupted_training_carries_on_from_its_checkpoint(network, batches, ticking, tmp_path, said):
    arguments = {"task": Classification(), "schedule": Schedule(steps=20), "checkpoint": tmp_path / "state"}
    with pytest.raises(KeyboardInterrupt):
        train(network(8), ticking.over(batches, fail_at=15), **arguments)
    train(network(8), ticking.over(batches, fail_at=8), **arguments)
    assert "Resuming the training at step 14." in said


def test_a_damaged_checkpoint_is_named_and_the_training_starts_again(network, batches, tmp_path, said):
    (tmp_path / "state").write_bytes(b"PK\x03\x04 cut short")
    trained = train(network(8), as_batches(batches), Classification(), Schedule(steps=4), checkpoint=tmp_path / "state")
    assert trained[0][1].num_batches_tracked == 4
    assert any("state is damaged" in text for text in said)


def test_a_passing_nan_is_undone(network, batches, accuracy, said):
    poisoned = (torch.full((16, 3, 16, 16), torch.nan), batches[0][1])
    data = [*batches, poisoned, *batches * 6]
    trained = boardfit.finetune(network(16, 32), data=data, epochs=0.95, learning_rate=0.2)
    assert all(tensor.isfinite().all() for tensor in trained.state_dict().values())
    assert accuracy(trained) > 90
    assert sum("NaN" in text for text in said) == 1


def test_a_loss_that_stays_nan_is_an_error_with_a_remedy(network, batches):
    class Broken(Term):
        def loss(self, model, batch, outputs):
            return outputs.sum() * torch.nan

    with pytest.raises(boardfit.InputError, match=r"(?s)NaN.*learning_rate"):
        train(network(8), as_batches(batches), Classification(), Schedule(steps=50), [Broken()])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "no length"),
        ({"epochs": 1, "learning_rat": 0.1}, "Did you mean `learning_rate`"),
        ({"epochs": 1, "device": "cuda:99"}, "does not find"),
        ({"epochs": 1, "data": []}, "no batches"),
        ({"epochs": 1, "data": [torch.zeros(2, 3, 8, 8)]}, "no labels"),
    ],
)
def test_bad_calls_say_what_is_wrong(network, batches, arguments, message):
    with pytest.raises(boardfit.InputError, match=message):
        boardfit.finetune(network(8), **{"data": batches} | arguments)


@given(st.floats(0, 1), st.integers(0, 1000))
def test_the_learning_rate_stays_under_its_peak_and_ends_at_zero(done, steps):
    schedule = Schedule(TrainingSettings(), steps=10, rate=0.1)
    assert 0 <= schedule.rate_at(done, steps) <= 0.1 + 1e-12
    assert schedule.rate_at(1, steps) == 0


def test_only_a_training_long_enough_to_settle_again_reaches_the_peak_rate():
    def peak(steps):
        return max(Schedule(steps=steps).rate_at(step / steps, step) for step in range(steps))

    assert peak(20) < 0.5 < 0.99 < peak(1000)


@given(st.integers(2, 24), st.integers(2, 5), st.booleans())
def test_orthogonalizing_evens_the_singular_values_and_keeps_the_directions(rows, aspect, tall):
    matrix = torch.randn(rows, rows * aspect, generator=torch.Generator().manual_seed(rows))
    matrix = matrix.T if tall else matrix
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    inner = left.T @ orthogonalized(matrix) @ right.T
    assert 0.6 < inner.diagonal().min() <= inner.diagonal().max() < 1.4
    assert (inner - inner.diagonal().diag()).abs().max() < 1e-2


def test_a_schedule_can_keep_the_batchnorm_statistics(teacher, batches):
    trained = train(teacher, as_batches(batches), Classification(), Schedule(steps=3, keeps_statistics=True))
    assert torch.equal(trained[0][1].running_mean, teacher[0][1].running_mean)
    assert not torch.equal(trained[0][1].weight, teacher[0][1].weight)
