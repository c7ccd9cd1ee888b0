import numpy as np
import pytest

from jarilo.data import Dataset, Split
from jarilo.errors import JariloTypeError, JariloValueError

LABELLED = Split([[1, 2], [3, 4]], [0, 1])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float64])
def test_a_split_holds_its_inputs_without_a_copy(dtype):
    inputs = np.ones((3, 2), dtype)
    split = Split(inputs)
    assert split.inputs is inputs
    assert split.targets is None
    assert len(split) == 3


def test_object_columns_get_the_type_of_their_contents():
    split = Split(np.array([[1, 2.5], [3, 4]], object), np.array(["cat", "dog"], object))
    np.testing.assert_array_equal(split.inputs, np.array([[1, 2.5], [3, 4]]), strict=True)
    np.testing.assert_array_equal(split.targets, np.array(["cat", "dog"]), strict=True)


@pytest.mark.parametrize(
    ("inputs", "targets", "error", "cause"),
    [
        ([[1, 2], [3]], None, JariloValueError, "inputs must all have one shape"),
        (["a", "b"], None, JariloTypeError, "inputs must be numbers"),
        ([1j], None, JariloTypeError, "not complex128"),
        ([1, 2], [0, print], JariloTypeError, "targets must be numbers or text"),
        ([1, 2], [0, None], JariloValueError, "targets must all be there.*sample 1 has None"),
        ([1, 2], ["a", None], JariloValueError, "sample 1 has None"),
        ([1, 2], ["a", np.nan], JariloValueError, "sample 1 has nan"),
        ([1, 2], np.array([np.nan, "a"], object), JariloValueError, "sample 0 has nan"),
        (np.array([[1, 2], [3]], object), None, JariloValueError, "must all have one shape"),
        (5, None, JariloValueError, "a row for each sample"),
        ([], None, JariloValueError, "no samples"),
        (np.zeros((3, 0)), None, JariloValueError, r"no samples.*\(3, 0\)"),
        ([[1, 2], [3, np.nan]], None, JariloValueError, "inputs must be finite.*sample 1 has nan"),
        ([1, 2], [-np.inf, 0], JariloValueError, "targets must be finite.*sample 0 has -inf"),
        ([1, 2], [0, 1, 2], JariloValueError, "2 inputs but 3 targets"),
    ],
)
def test_bad_samples_are_refused(inputs, targets, error, cause):
    with pytest.raises(error, match=cause):
        Split(inputs, targets)


def test_a_class_may_be_called_nan():
    assert Split([1, 2], ["nan", "None"]).targets.tolist() == ["nan", "None"]


def test_splits_come_in_the_order_of_an_epoch():
    assert list(Dataset(LABELLED).splits) == ["train"]
    whole = Dataset(test=LABELLED, validation=LABELLED, train=LABELLED)
    assert list(whole.splits) == ["train", "validation", "test"]


def test_without_targets_keeps_all_else():
    test = Split([[5, 6]], [1])
    bare = Dataset(LABELLED, test=test, full_scale=255).without_targets()
    assert [split.targets for split in bare.splits.values()] == [None, None]
    assert bare.train.inputs is LABELLED.inputs
    assert bare.test.inputs is test.inputs
    assert bare.full_scale == 255


@pytest.mark.parametrize(
    ("parts", "error", "cause"),
    [
        ({"train": None}, JariloTypeError, "must be Splits"),
        ({"test": np.zeros((2, 2))}, JariloTypeError, "must be Splits"),
        ({"test": Split([[1, 2]])}, JariloValueError, "train and test splits, only one has"),
        (
            {"test": Split([[1, 2, 3]], [0])},
            JariloValueError,
            r"inputs.*\(3,\) in the test.*\(2,\)",
        ),
        ({"validation": Split([[1, 2]], [[0, 1]])}, JariloValueError, "targets have shape"),
        ({"full_scale": 0}, JariloValueError, "full_scale"),
    ],
)
def test_parts_that_do_not_fit_are_refused(parts, error, cause):
    with pytest.raises(error, match=cause):
        Dataset(**{"train": LABELLED, **parts})


@pytest.mark.parametrize("names", ["ab", [0, 1], 2])
def test_class_names_are_texts(names):
    with pytest.raises(JariloTypeError, match="class_names must be a list of texts"):
        Dataset(LABELLED, class_names=names)
