import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boardfit import InputError
from boardfit.data.sources import read_sources
from boardfit.spec import events
from boardfit.spec.data import DataSpec
from tests.data import files
from tests.data.files import CLASSES, boxes_of, noise, read, save, write

TRUTH = [scene.boxes for scene in files.scenes()]


def labels_of(dataset):
    return {
        Path(name).name: dataset.classes[label] for name, label in zip(dataset.names(), dataset.targets, strict=True)
    }


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("text", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}], ids=["clean", "windows"])
@pytest.mark.parametrize("writer", [files.as_coco, files.as_voc, files.as_yolo, files.as_csv])
def test_every_format_gives_the_same_boxes(tmp_path, writer, text):
    dataset = read(writer(tmp_path / "données de l'usine", **text))
    assert dataset.classes == CLASSES
    assert boxes_of(dataset) == TRUTH


@pytest.mark.parametrize("writer", [files.as_coco, files.as_yolo])
def test_the_folder_stands_for_the_label_file_in_it(tmp_path, writer):
    writer(tmp_path)
    assert boxes_of(read(tmp_path)) == TRUTH


def test_coco_keeps_its_ids_and_crowds_and_drops_a_parent_category(tmp_path):
    def as_roboflow(document):
        document["categories"] = [
            {"id": 0, "name": "parts"},
            *(c | {"supercategory": "parts"} for c in document["categories"]),
        ]
        document["annotations"][1]["iscrowd"] = 1

    path = edit_json(files.as_coco(tmp_path, ids=(9, 2)), as_roboflow)
    sources = read_sources(DataSpec(train=path))
    assert (sources.classes, sources.ids) == (CLASSES[::-1], {"fêlure": 2, "bosse": 9})
    first = sources.listings["train"].labels[0]
    assert (first.labels.tolist(), first.crowd.tolist()) == ([1, 0], [False, True])


def test_the_published_coco_layout_gives_both_splits(tmp_path):
    for split, count in (("train2017", 6), ("val2017", 4)):
        path = files.as_coco(tmp_path, count=count)
        (tmp_path / "images").rename(tmp_path / split)
        write(tmp_path / f"annotations/instances_{split}.json", path.read_text())
    assert [len(read(tmp_path, role)) for role in ("train", "val")] == [6, 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d["annotations"][0].update(category_id=5), "category_id 5"),
        (lambda d: d["annotations"][0].update(image_id=5), "image_id 5"),
        (lambda d: d["annotations"][0].pop("bbox"), "'bbox' is missing"),
        (lambda d: d["images"][1].update(id=100), "same id"),
        (lambda d: d["images"][0].update(file_name="gone.png"), "gone.png could not be read"),
        (lambda d: [i.update(file_name="gone.png") for i in d["images"]], "gone.png, which was not found"),
    ],
)
def test_a_broken_coco_file_names_its_fault(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read(edit_json(files.as_coco(tmp_path), change))


def test_a_missing_label_file_is_a_background_image_and_a_box_of_no_area_is_counted(tmp_path):
    files.as_voc(tmp_path)
    (tmp_path / "Annotations/pièce 0.xml").unlink()
    write(tmp_path / "Annotations/pièce 1.xml", files.voc_xml([*TRUTH[1], (5, 5, 5, 9, 0)]))
    write(tmp_path / "Annotations/pièce 2.xml", "")
    seen = []
    with events.listening(seen.append):
        assert boxes_of(read(tmp_path)) == [[], TRUTH[1], [], *TRUTH[3:]]
    assert seen == [events.Notice("Dropped 1 box(es) of no area from the train set.")]


def test_voc_files_can_lie_beside_their_images_and_difficult_objects_are_ignored(tmp_path):
    save(tmp_path / "a.JPG", noise(0, (40, 80, 3)))
    write(tmp_path / "a.xml", files.voc_xml(TRUTH[0]).replace("</name>", "</name><difficult>1</difficult>", 1))
    assert read(tmp_path).targets[0].crowd.tolist() == [True, False]


def test_a_yolo_yaml_from_another_machine_names_the_path(tmp_path):
    yaml = files.as_yolo(tmp_path)
    write(yaml, f"path: /content/datasets/parts\n{yaml.read_text()}")
    seen = []
    with events.listening(seen.append):
        assert boxes_of(read(yaml)) == TRUTH
    assert "/content/datasets/parts/train/images does not exist" in seen[0].text
    write(yaml, "train: /content/parts/images\nnames: [a]")
    with pytest.raises(InputError, match="/content/parts/images, which does not exist"):
        read(yaml)


@pytest.mark.parametrize("train", ["../train/images", "'train\\images'", "[train/images]", "list.txt"])
def test_yolo_splits_are_found_as_tools_write_them(tmp_path, train):
    yaml = files.as_yolo(tmp_path / "set")
    write(tmp_path / "set/list.txt", "".join(f"./train/images/{scene.name}.png\n" for scene in files.scenes()))
    write(yaml, f"train: {train}\nnames:\n  1: fêlure\n  0: bosse\n")
    assert boxes_of(read(yaml)) == TRUTH


def test_a_yolo_polygon_gives_the_box_around_it(tmp_path):
    yaml = files.as_yolo(tmp_path)
    write(tmp_path / "train/labels/pièce 0.txt", "1 0.25 0.5 0.5 0.25 0.75 1.0\n")
    assert boxes_of(read(yaml))[0] == [(20, 10, 60, 40, 1)]


@pytest.mark.parametrize(
    ("line", "message"),
    [("2 .5 .5 .1 .1", "No class has the number 2"), ("0 40 20 8 8", "pixels"), ("0 0,5 0,5 0,1 0,1", "with a point")],
)
def test_a_bad_yolo_line_is_named(tmp_path, line, message):
    yaml = files.as_yolo(tmp_path)
    write(tmp_path / "train/labels/pièce 3.txt", f"\n{line}\n")
    with pytest.raises(InputError, match=f"(?s)Line 2 of .*pièce 3.txt.*{message}"):
        read(yaml)


def test_litter_among_class_folders_is_ignored(tmp_path):
    save(tmp_path / "good/a.PNG", noise(0))
    save(tmp_path / "scrap/shift 2/b.Jpeg", noise(1))
    for litter in (".ipynb_checkpoints/c.png", "__MACOSX/good/a.png", "good/._a.png", "good/Thumbs.db", ".DS_Store"):
        write(tmp_path / litter, "litter")
    (tmp_path / "good/loop").symlink_to(tmp_path / "good")
    assert labels_of(read(tmp_path)) == {"a.PNG": "good", "b.Jpeg": "scrap"}


def test_classes_are_matched_by_name_where_a_split_lacks_one(tmp_path):
    files.class_folders(tmp_path / "train", {"bosse": 1, "fêlure": 1, "ok": 1})
    files.class_folders(tmp_path / "valid", {unicodedata.normalize("NFD", "fêlure"): 1, "ok": 1})
    val = read(tmp_path, "val")
    assert (val.classes, val.targets) == (("bosse", "fêlure", "ok"), [1, 2])
    assert read(tmp_path, "val", classes=["ok", "fêlure", "bosse"]).targets == [1, 0]
    with pytest.raises(InputError, match="classes that the model does not: bosse"):
        read(tmp_path, classes=["ok", "fêlure"])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for name in ("a 1.png", "b.png"):
        save(folder / "img" / name, noise(0))
    return folder


@pytest.mark.parametrize(
    "text",
    [
        "img/a 1.png,ok\nimg/b.png,scrap",
        'Line 3, May\n\nID;Image Path;Class Name\n1;"img\\a 1.png";ok\n;;\n2;img\\b.png; scrap \n',
        "grade\tfile\nok\timg/a 1.png\nscrap\timg/b.png\nscrap\timg/b.png",
        ",path,label,note\n0,img/a 1.png,ok,\n1,img/b.png,scrap,late",
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(photos, text):
    assert labels_of(read(write(photos / "labels.csv", text))) == {"a 1.png": "ok", "b.png": "scrap"}


def test_numbered_csv_labels_sort_as_numbers_and_can_be_named(photos):
    assert read(write(photos / "labels.csv", "img/a 1.png,10.0\nimg/b.png,2")).targets == [1, 0]
    named = read(write(photos / "labels.csv", "img/a 1.png,2\nimg/b.png,0"), classes=["ok", "dent", "scrap"])
    assert labels_of(named) == {"a 1.png": "scrap", "b.png": "ok"}


def test_a_csv_can_say_its_own_split(photos):
    path = write(photos / "labels.csv", "path,label,split\nC:\\old\\a 1.png,ok,Val\nC:\\old\\b.png,scrap,train")
    assert labels_of(read(path, "val", images=photos / "img")) == {"a 1.png": "ok"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\nimg/b.png,ok\nimg/a 1.png,", "Line 3 .* has no label"),
        ("path,label\nimg/b.png,ok\nimg/b.png,scrap", "Line 3 .* a second label"),
        ("path,label\nimg/b.png,ok\nTotal,1", "Line 3 .* names no image"),
        ("path,label\nimg/b.png,ok,late", "Line 2 .* more cells"),
        ("path,grade,line\nimg/b.png,ok,3", "not clear which columns"),
        ("id,label\n17,ok", "names no image files"),
    ],
)
def test_an_unclear_csv_is_refused_with_its_line(photos, text, message):
    with pytest.raises(InputError, match=message):
        read(write(photos / "labels.csv", text))


@pytest.mark.parametrize(
    ("writer", "victim"),
    [
        (files.as_coco, "labels.json"),
        (files.as_voc, "Annotations/pièce 0.xml"),
        (files.as_yolo, "train/labels/pièce 0.txt"),
        (files.as_yolo, "data.yaml"),
        (files.as_csv, "boxes.csv"),
    ],
)
def test_a_damaged_label_file_gives_sound_boxes_or_a_message(tmp_path, writer, victim):
    source = writer(tmp_path)
    whole = (tmp_path / victim).read_bytes()

    @given(
        st.integers(0, len(whole)), st.integers(0, 12), st.sampled_from([b"", b"\0", b"\xff", b"-", b"e9", b'"', b"\n"])
    )
    def check(start, length, insert):
        (tmp_path / victim).write_bytes(whole[:start] + insert + whole[start + length :])
        try:
            listing = read_sources(DataSpec(train=source)).listings["train"]
        except InputError:
            return
        for boxes in listing.labels or ():
            assert np.isfinite(boxes.corners).all() and (boxes.corners[:, 2:] > boxes.corners[:, :2]).all()
            assert set(boxes.labels) <= set(range(len(listing.classes)))

    check()


def test_names_that_macos_spelt_find_their_files(tmp_path):
    path = files.as_coco(tmp_path)
    dataset = read(write(path, unicodedata.normalize("NFD", path.read_text())))
    assert (dataset.classes, boxes_of(dataset)) == (CLASSES, TRUTH)


def test_classes_that_differ_only_in_case_are_pointed_out(photos):
    seen = []
    with events.listening(seen.append):
        read(write(photos / "labels.csv", "img/a 1.png,OK\nimg/b.png,ok"))
    assert "`OK` and `ok`" in seen[0].text


def test_boxes_follow_images_that_were_shrunk_after_labelling(tmp_path):
    save(tmp_path / "a.png", noise(0, (40, 80, 3)))
    write(tmp_path / "a.xml", files.voc_xml([(40, 20, 120, 60, 0)], size=(320, 160)))
    seen = []
    with events.listening(seen.append):
        assert boxes_of(read(tmp_path)) == [[(10, 5, 30, 15, 0)]]
    assert "is 80 x 40, but its labels say 320 x 160" in seen[0].text
