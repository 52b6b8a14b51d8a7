"""Adding photos to the page, and labelling them."""

import asyncio
import threading

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.needs("fastapi", "selenium")]

MARKUP = "<img src=x>green"
HEADLINES, DETAILS = "#grid .headline", "#grid .detail"


@pytest.fixture
def held_uploads(monkeypatch):
    """An event that every upload to teach waits for."""
    from ocl_jax.server.service import Service

    gate, encode = threading.Event(), Service.encode

    async def held(*arguments):
        await asyncio.to_thread(gate.wait, 60)
        return await encode(*arguments)

    monkeypatch.setattr(Service, "encode", held)
    yield gate
    gate.set()


def test_from_empty_by_keyboard_alone(visit):
    from selenium.webdriver import Keys

    page = visit()
    page.expect_part("#about", "knows nothing yet")
    page.add("red", "red")
    page.expect(HEADLINES, "What is this?", "What is this?")
    page.press("l", "red", Keys.ENTER)
    page.expect_stored(red=2)
    page.add("green", "red", b"no picture")
    page.expect(HEADLINES, "Something new", "red", "Cannot be used", "red", "red")
    page.press(Keys.ESCAPE, Keys.HOME, " ", "l", MARKUP, Keys.ENTER)
    page.expect("#classes .label", MARKUP, "red")
    page.press(Keys.RIGHT, " ")
    page.expect("#accept", "Yes, red")
    page.until(
        lambda: page.run("return document.activeElement.id") == "accept" or page.press(Keys.TAB)
    )
    page.press(Keys.ENTER)
    page.expect_stored(**{MARKUP: 1, "red": 3})
    page.expect_part("#notices", "Labelled 1 photo as red")
    page.press("z", holding=Keys.CONTROL)
    page.expect_stored(**{MARKUP: 1, "red": 2})
    page.press(Keys.ENTER)
    page.expect("#viewer .name", "photo 1.png")
    page.expect_part("#viewer .nearest", "red")
    assert page.other.get("/samples").json()[0]["path"] == "upload:photo 0.png"


def test_labelling_takes_only_the_latest_photos_and_can_be_undone(visit):
    page = visit(red=2)
    page.add("blue")
    page.expect(HEADLINES, "Something new")
    page.add("green", "green")
    page.expect("#select-all", "Deselect 2")
    page.label("green")
    page.expect_stored(green=2, red=2)
    page.click("#notices .undo")
    page.expect_stored(red=2)
    page.expect(HEADLINES, *["Something new"] * 3)


def test_a_long_job_shows_progress_and_yields_to_later_decisions(visit, held_uploads, picture):
    page, photos = visit(), [picture("red") for _ in range(9)]
    page.add(*photos)
    page.expect(HEADLINES, *["What is this?"] * 9)
    page.label("red")
    page.expect_part("#notices", "0 of 9 photos")
    assert page.texts("#notices progress") == [""]
    for place in (0, 5):  # one that is on its way, and one that waits
        page.click("#grid li", place)
    page.label("rose")
    for place in (1, 6):
        page.click("#grid li", place)
    page.click("#forget")
    held_uploads.set()
    page.expect_stored(red=6, rose=2)  # the one on its way is there until its time has passed
    page.let_time_to_undo_pass()
    page.expect_stored(red=5, rose=2)
    page.expect(HEADLINES, "rose", "red", "red", "red", "rose", "red", "red")


def test_labelling_never_overwrites_what_another_has_taught(visit, picture):
    page, photo = visit(red=2), picture("red")
    page.add(photo, "red")
    page.expect(HEADLINES, "red", "red")
    page.run("Object.defineProperty(document, 'hidden', {value: true})")  # which stops its polls
    page.other.send_images("/learn", photo, label="rose")
    page.click("#accept")
    page.expect_part("#notices .bad", "1 photo not saved. A photo is now taught as 'rose'")
    page.expect_stored(red=3, rose=1)
    page.expect(DETAILS, "Already taught", "Taught")


def test_a_card_of_a_known_photo_says_so_and_asks_before_erasing_it(visit, classifier, picture):
    classifier.learn(photo := picture("red"), "red")
    page = visit()
    for choice in (0, 1):
        page.add(photo)
        page.expect(DETAILS, "Already taught")
        page.click("#forget")
        page.expect_part("#asked", "already knew 1 photo")
        page.click("#question button", choice)
        page.expect(DETAILS)
        assert page.other.get("/classes").json() == {"red": 1}
        page.until(lambda: page.run("return undoTimers.size") == choice)  # noqa: B023
    page.let_time_to_undo_pass()
    page.expect_stored()


def test_a_card_that_turns_out_to_be_known_is_never_erased(visit, classifier, picture):
    classifier.learn(photos := [picture("red"), picture("red")], "red")
    page = visit()
    page.add(photos[0])
    page.expect(DETAILS, "Already taught")
    page.relay.cut()
    page.add(photos[1])
    page.click("#grid li", 1)
    page.click("#forget")
    page.relay.is_cut = False
    page.expect(DETAILS, "Already taught", "Already taught")  # while the question is open
    page.click("#question button", 0)
    page.let_time_to_undo_pass()
    page.expect("#to-new .count", "")
    page.add("green")
    page.label("green")  # which is sent after any forget
    page.expect_stored(green=1, red=2)


def test_cards_off_screen_follow_a_renaming(visit):
    page = visit(red=2)
    page.add(*["red"] * 50)
    page.expect("#accept", "Yes, red")
    page.other.post("/rename", json={"old": "red", "new": "rose"})
    page.expect("#accept", "Yes, rose")
    page.click("#accept")
    page.expect_stored(rose=52)


def test_accepting_a_guess_does_not_scroll(visit):
    page = visit(red=3)
    page.add(*["red"] * 30)
    page.click("#select-all")
    page.run("scrollTo(0, 600)")
    page.until(lambda: page.texts("#photo-14 .headline") == ["red"])
    page.click("#photo-14")
    before = page.run("return scrollY")
    page.click("#accept")
    page.expect_part("#notices", "Labelled 1 photo")
    assert page.run("return scrollY") == before > 500


def test_a_label_in_another_case_is_asked_about(visit):
    page = visit(red=2)
    for choice, counts in enumerate(({"red": 3}, {"Red": 1, "red": 3})):
        page.add("red")
        page.label("Red")
        page.expect_part("#asked", "already a class “red”")
        page.click("#question button", choice)
        page.expect_stored(**counts)
        page.expect_part("#classes", str(counts["red"]))


def test_cards_recover_from_a_cut_network(visit):
    page = visit(red=2)
    page.expect("#classes .label", "red")
    page.relay.cut()
    page.add("red", "red")
    page.expect(HEADLINES, *["Waiting for the server"] * 2)
    page.expect_part("#offline", "does not answer")
    page.label("red")
    page.expect_part("#notices .bad", "2 photos not saved")
    page.relay.is_cut = False
    page.expect("#accept", "Yes, red")
    page.expect("#offline")
    page.click("#accept")
    page.expect_stored(red=4)


def test_the_camera_teaches_several_shots_together(visit):
    page = visit(red=2)
    page.click("#use-camera")
    page.expect_part("#live", "Something new")
    for count in (1, 2):
        page.click("#snap")
        page.expect("#select-all", f"Deselect {count}")
    page.label("screen")
    page.until(lambda: "screen" in page.other.get("/classes").json())
    page.expect(HEADLINES, "screen", "screen")
