"""Browsing, correcting and forgetting what has been taught."""

import numpy as np
import pytest

from ocl_jax import Classifier

pytestmark = [pytest.mark.slow, pytest.mark.needs("fastapi", "selenium")]

DETAILS = "#grid .detail"
LOADED = "return [...document.querySelectorAll('#grid img')].map((each) => each.naturalWidth)"


def test_photos_are_moved_and_forgotten_with_undo(visit):
    from selenium.webdriver import Keys

    page = visit("#class=red", red=4, green=2)
    page.click("#grid li", 1)
    page.press(Keys.RIGHT, holding=Keys.SHIFT)
    page.label("green")
    page.expect_stored(green=4, red=2)
    page.click("#notices .undo")
    page.expect(DETAILS, "Photo 3", "Photo 2", "Photo 1", "Photo 0")
    for is_undone in (True, False):
        page.click("#grid li", 0)
        page.press(Keys.DELETE)
        page.expect("#classes .count", "2", "3")
        assert page.other.get("/classes").json() == {"green": 2, "red": 4}
        if is_undone:
            page.click("#notices .undo", -1)
            page.expect("#classes .count", "2", "4")
            assert page.run("return undoTimers.size") == 0
    page.let_time_to_undo_pass()
    page.expect_stored(green=2, red=3)
    page.expect(DETAILS, "Photo 2", "Photo 1", "Photo 0")


def test_forgetting_a_class_takes_only_what_it_had(visit, picture):
    page = visit(red=30, green=2)
    for is_corrected in (True, False):
        page.click("#classes a", 1)
        page.expect("#title", "red")
        page.click("#forget-class")
        page.expect("#classes .label", "green")
        if is_corrected:
            page.other.post("/relabel", json={"ids": [0], "label": "green"})
            page.let_time_to_undo_pass()
            page.expect_part("#notices .bad", "now taught as 'green'")
            page.expect("#classes .count", "3", "29")
    page.other.send_images("/learn", picture("red"), label="red")
    page.let_time_to_undo_pass()
    page.expect_stored(green=3, red=1)


def test_a_forget_outlasts_the_renaming_of_its_class(visit):
    page = visit("#class=red", red=3)
    page.click("#grid li")
    page.click("#forget")
    page.click("#rename")
    page.press("rose\n")
    page.expect("#title", "rose")
    page.let_time_to_undo_pass()
    page.expect_stored(rose=2)


def test_a_class_of_5000_is_all_there_with_few_tiles(visit, tmp_path):
    from selenium.webdriver import Keys

    many = Classifier.create(tmp_path / "many", "pixels", 2, "acm")
    many.learn(np.random.default_rng(0).integers(256, size=(5000, 2, 2, 3), dtype=np.uint8), "all")
    page = visit("#class=all", served=many)
    page.expect_part("#about", "5,000 photos")
    page.click("#grid li")
    page.press(Keys.END, holding=Keys.SHIFT)
    page.expect("#select-all", "Deselect 5,000")
    page.until(lambda: page.texts(DETAILS)[-1] == "Photo 0")
    assert len(page.texts(DETAILS)) < 100
    page.label("moved")
    page.expect_stored(moved=5000)


def test_a_photo_is_enlarged_and_a_missing_one_is_explained(visit, picture, tmp_path):
    paths = [tmp_path / name for name in ("moved.png", "there.png")]
    by_path = Classifier.create(tmp_path / "by_path", "pixels", 4)
    for path in paths:
        path.write_bytes(picture("red"))
    by_path.learn(paths, "red")
    paths[0].unlink()
    page = visit("#class=red", served=by_path)
    page.expect("#grid .missing", "", "File moved or changed")
    page.expect(DETAILS, "there.png", "moved.png")
    page.click("#grid .enlarge")
    page.expect("#viewer .name", f"{paths[1]} · id 1")
    page.until(lambda: page.find("#viewer > img").get_property("naturalWidth") == 12)
    page.click("#viewer .next")
    page.expect_part("#viewer .missing", "File moved or changed")


def test_thumbnails_recover_from_a_cut_network(visit):
    page = visit("#class=red", red=200)
    page.until(lambda: (widths := page.run(LOADED)) and all(widths))
    page.relay.cut()
    page.run("scrollTo(0, 1e6)")
    page.expect_part("#offline", "does not answer")
    assert not any(page.run(LOADED)) and not any(page.texts("#grid .missing"))
    page.relay.is_cut = False
    page.until(lambda: all(page.run(LOADED)))


def test_old_suspects_take_any_label_and_stay_dismissed(visit, classifier, picture):
    classifier.learn([picture("red") for _ in range(9)], "red")
    classifier.learn([picture("green"), picture("blue"), picture("red")], ["red", "green", "blue"])
    page = visit("#suspects", green=260, blue=260)
    page.until(lambda: len(page.texts(DETAILS)) == 3)
    page.click("#grid li")
    page.actions().double_click(page.find("#confirm")).perform()
    page.expect_part("#notices", "Marked 1 photo as right")
    page.open("#suspects")
    page.until(lambda: len(page.texts(DETAILS)) == 2)
    page.click("#select-all")
    page.label("other")
    page.until(lambda: page.other.get("/classes").json().get("other") == 2)


def test_a_merge_gives_its_counts_and_never_happens_unasked(visit, picture):
    page = visit("#class=red", red=3, green=2)
    page.expect("#classes .count", "2", "3")
    page.run("Object.defineProperty(document, 'hidden', {value: true})")  # which stops its polls
    page.click("#rename")
    page.other.send_images("/learn", picture("red"), label="rose")
    page.press("rose\n")
    page.expect_part("#notices .bad", "'rose' now has 1 photos, not 0")
    page.expect("#classes .count", "2", "3", "1")
    page.click("#rename")
    page.press("rose\n")
    page.expect_part("#asked", "Merge “red” (3 photos) into “rose” (1 photo)?")
    page.press("\n")
    page.expect_stored(green=2, rose=4)
    page.expect("#title", "rose")
    page.click("#rename")
    page.press("pink\n")
    page.expect("#title", "pink")
    page.click("#notices .undo")
    page.expect("#title", "rose")


def test_weak_classes_say_what_they_need(visit, classifier, picture):
    classifier.learn([picture("red") for _ in range(12)], ["red", "rose"] * 6)
    page = visit(green=6, blue=1)
    needs = "Needs another view", "", "Mistaken for rose", "Mistaken for red"
    page.expect("#classes small", *needs)


def test_a_replica_says_that_it_is_read_only_and_when_it_is_stale(visit, classifier, picture):
    from ocl_jax import InputError

    classifier.learn(picture("red"), "red")
    classifier.save()
    replica = Classifier.load(classifier._store.directory.path, read_only=True)
    page = visit("#class=red", served=replica)
    page.expect_part("#banners p", "Read-only")
    page.click("#grid li")
    assert not page.texts("#bar, #rename, #stale")

    def damaged():
        raise InputError("The last save is damaged.")

    replica.refresh = damaged
    page.expect_part("#stale", "Out of date")


def test_the_link_signs_in_and_so_does_the_typed_token(visit):
    token = "a-dummy-token-for-tests"
    page = visit(token=token, red=1)
    for typed, heading in (("wrong", ["That is not the server's token"]), (token, [])):
        page.click("#sign-in input")
        page.press(typed, "\n")
        page.expect("#sign-in h2", *heading)
    page.run("sessionStorage.clear()")
    page.open(f"#token={token}")
    page.expect("#classes .label", "red")
    assert token not in page.browser.current_url


def test_every_view_fits_a_phone(visit, classifier, picture):
    classifier.learn([picture("red") for _ in range(20)], "w" * 200)
    classifier.learn(picture("red"), "green")
    page = visit(green=20)
    page.resize(340, 700)
    page.add("red", "blue")
    for steps in ([], ["#to-suspects"], ["#show-classes", "#classes li:last-child a"]):
        for selector in steps:
            page.click(selector)
        page.click("#grid li")
        assert page.run("return document.documentElement.scrollWidth") <= 340
        assert page.run("return document.querySelector('footer').offsetHeight") < 160
