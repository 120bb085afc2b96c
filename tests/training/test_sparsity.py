import pytest
import torch
from torch import nn

import boardfit
from boardfit.training.sparsity import gammas


def mean_gamma(model):
    return torch.cat(gammas(model)).abs().mean().item()


@pytest.mark.parametrize("mixed_precision", [True, False])
def test_the_penalty_shrinks_the_gammas(teacher, batches, accuracy, mixed_precision):
    settings = {"data": batches, "epochs": 8, "learning_rate": 0.1, "mixed_precision": mixed_precision}
    sparse = boardfit.sparsify(teacher, penalty=0.02, **settings)
    assert mean_gamma(sparse) < 0.75 * mean_gamma(teacher)
    assert accuracy(sparse) > 90


def test_gammas_that_do_not_move_raise_the_penalty_and_are_reported(teacher, batches, said):
    boardfit.sparsify(teacher, data=batches, epochs=1, penalty=1e-12)
    assert "With a penalty of 1e-12 the gammas did not move. Raising it to 1e-11." in said
    assert any(text.startswith("Sparsity training did not move the gammas") for text in said)


def test_a_part_that_costs_too_much_accuracy_is_undone_and_the_penalty_lowered(teacher, batches, said):
    def score(model):
        return 100 * mean_gamma(model) / mean_gamma(teacher)

    sparse = boardfit.sparsify(teacher, data=batches, epochs=8, penalty=9, learning_rate=0.1, score=score)
    assert score(sparse) >= 98
    assert any(text.endswith("Going back, with 3.") for text in said)


def test_a_model_without_batchnorm_is_refused(batches):
    with pytest.raises(boardfit.InputError, match="no trainable BatchNorm"):
        boardfit.sparsify(nn.Sequential(nn.Flatten(), nn.Linear(768, 3)), data=batches, epochs=1)
