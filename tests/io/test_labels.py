import nibabel
import numpy as np
import pytest

from petbayes.core.errors import InputError
from petbayes.io.labels import read_label_names, read_labels, read_mask


def image(*values):
    return nibabel.Nifti1Image(np.reshape(values, (-1, 1, 1)).astype(np.float32), np.eye(4))


def test_names_are_inherited_and_made_distinct(tmp_path):
    (tmp_path / "dataset_description.json").write_text("{}")
    (tmp_path / "dseg.tsv").write_text("index\tname\n0\tair\n2\tpons\n3\tlobe\n4\tlobe\n5\tunused")
    (tmp_path / "sub-1").mkdir()
    nibabel.save(image(0, np.nan, 2.0001, 3, 4, 9), tmp_path / "sub-1" / "sub-1_dseg.nii.gz")

    labels, names = read_labels(tmp_path / "sub-1" / "sub-1_dseg.nii.gz")

    assert labels.values.ravel().tolist() == [0, 0, 2, 3, 4, 9]
    assert names == {2: "pons", 3: "lobe_3", 4: "lobe_4", 9: "9"}


def test_a_mask_has_one_value():
    assert read_mask(image(0, 255, np.nan, 255)).values.ravel().tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("read", "values", "message"),
    [
        (read_labels, (0, 0.4, 1), "not whole numbers"),
        (read_labels, (0, np.inf), "not whole numbers"),
        (read_labels, (0, 0), "no label"),
        (read_mask, (0, 1, 2), "several values"),
        (read_mask, (0, 0), "empty"),
    ],
)
def test_faults_are_named(read, values, message):
    with pytest.raises(InputError, match=message):
        read(image(*values))


@pytest.mark.parametrize(("index", "message"), [("1.035", "not whole"), ("1", "also on line 2")])
def test_no_name_goes_to_another_label(tmp_path, index, message):
    (tmp_path / "dseg.tsv").write_text(f"index\tname\n1\tpons\n{index}\tinsula\n")
    with pytest.raises(InputError, match=message):
        read_label_names(tmp_path / "dseg.tsv")
