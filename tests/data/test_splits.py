from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boardfit import InputError
from boardfit.data import ImageSet
from boardfit.data.sampling import fair_order, stratified_split
from boardfit.data.sources import read_sources
from boardfit.data.splits import make_splits
from boardfit.spec import events
from boardfit.spec.data import DataSpec, Preprocess
from tests.data.files import class_folders, write

STRATA = st.lists(st.integers(0, 5), min_size=1, max_size=200).map(np.array)


def splits_of(**settings):
    spec, preprocess = DataSpec(**settings), Preprocess(height=8, width=8)
    sources = read_sources(spec)
    sets = {
        role: ImageSet.of(each.paths, preprocess, each.labels, sources.classes)
        for role, each in sources.listings.items()
    }
    return make_splits(sets, spec, preprocess, sources.classes)


def counts(splits):
    return [np.bincount(each.targets).tolist() for each in (splits.train, splits.selection, splits.final)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("parts")
    for name, sizes in {"train": (40, 10), "val": (8, 4), "extra": (3, 3)}.items():
        class_folders(root / name, dict(zip(("good", "scrap"), sizes, strict=True)))
    return root


@given(STRATA, st.floats(0.1, 0.9), st.integers(0, 99))
def test_a_split_loses_nothing_and_gives_both_parts_every_class_it_can(strata, share, seed):
    first, second = stratified_split(strata, share, seed)
    assert sorted(first + second) == list(range(len(strata)))
    for label, count in Counter(strata.tolist()).items():
        assert count == 1 or (label in strata[first] and label in strata[second])
    assert abs(len(second) - share * len(strata)) <= len(set(strata))


@given(STRATA, st.integers(0, 99), st.floats(0, 1))
def test_any_first_part_of_a_fair_order_has_its_share_of_each_class(strata, seed, share):
    order = fair_order(strata, seed)
    assert sorted(order) == list(range(len(strata)))
    taken = np.bincount(strata[order[: int(share * len(order))]], minlength=6)
    assert np.abs(taken - share * np.bincount(strata, minlength=6)).max() <= 4


def test_val_is_split_in_two_by_class_and_recorded(root):
    splits = splits_of(train=root)
    assert counts(splits) == [[40, 10], [4, 2], [4, 2]]
    record = splits.record()
    assert sorted(record["selection"] + record["final"]) == sorted(
        str(p.relative_to(root)) for p in root.glob("val/*/*")
    )
    assert splits_of(train=root).record() == record
    assert splits_of(train=root, seed=1).record()["final"] != record["final"]
    assert splits_of(train=root, seed=1).fingerprint != splits.fingerprint == splits_of(train=root).fingerprint


def test_a_test_set_gives_the_final_score(root):
    assert counts(splits_of(train=root / "train", val=root / "val", test=root / "extra")) == [[40, 10], [8, 4], [3, 3]]


def test_the_same_set_as_val_and_test_is_still_split(root):
    assert counts(splits_of(train=root / "train", val=root / "val", test=root / "val")) == [[40, 10], [4, 2], [4, 2]]


@pytest.mark.parametrize("val", [None, "train"])
def test_without_a_val_of_its_own_some_training_images_are_set_aside_with_a_warning(root, val):
    seen = []
    with events.listening(seen.append):
        assert counts(splits_of(train=root / "train", val=val and root / val)) == [[32, 8], [4, 1], [4, 1]]
    assert "10 training images are set aside" in seen[0].text


def test_images_that_are_scored_on_are_never_trained_on(root, tmp_path):
    rows = [f"{path},{path.parent.name}" for path in root.glob("[tv]*/*/*.png")]
    splits = splits_of(train=write(tmp_path / "all.csv", "\n".join(rows)), val=root / "val")
    assert counts(splits) == [[40, 10], [4, 2], [4, 2]]


def test_calibration_takes_the_sites_images_whatever_their_folders(root):
    splits = splits_of(train=root, calibration=root / "extra")
    assert len(splits.calibration) == 6 and not splits.calibration.labelled
    assert splits_of(train=root).calibration.names() == splits.train.names()


def test_batches_are_the_same_at_every_reading_and_a_seed_shuffles_them(root):
    train = splits_of(train=root).train
    batches = train.batches(8, limit=20, seed=3)
    assert [len(batch.targets) for batch in batches] == [8, 8, 4]
    first, again, unshuffled = (next(iter(each)).inputs[0] for each in (batches, batches, train.batches(8)))
    assert (first == again).all() and (first != unshuffled).any()


def test_balanced_training_draws_each_class_equally_often(root):
    train = splits_of(train=root).train
    assert np.bincount(next(train.endless(50, seed=0)).targets).tolist() == [40, 10]
    assert np.bincount(next(train.endless(50, seed=0, balance=True)).targets).tolist() == [25, 25]


def test_too_few_images_to_split_is_an_error(root, tmp_path):
    with pytest.raises(InputError, match="too few images"):
        splits_of(train=root / "train", val=class_folders(tmp_path, {"good": 1}))
