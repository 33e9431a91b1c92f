//! Flame graphs in a browser: in the `html` report, and as the picture of `flamegraph`.

use serde_json::json;

use super::reports::{before_and_after, made_up};
use crate::reports::browser::{DESKTOP, PHONE, Visit, ask_each};
use crate::support::Folder;

fn pages(folder: &Folder) -> [String; 2] {
    ["html", "flamegraph"].map(|plugin| folder.runner(&["report", "out", "--plugin", plugin]).exits(0).stdout)
}

#[test]
fn both_reports_zoom_and_search() {
    let pages = pages(&before_and_after());
    let answers = ask_each(
        &pages.each_ref().map(|page| Visit::new(page, DESKTOP)),
        r#"const frames = (name) => all(`.frame[data-short="${name}"]`);
        const width = (frame) => all("rect", frame)[0].getBoundingClientRect().width;
        const shares = () => frames("parse").map((it) => Math.round((100 * width(it)) / width(frames("all")[0])));
        const whole = shares();
        send(frames("parse")[1], "click");
        const zoomed = [shares(), frames("steady").map(width)];
        all("button").find((it) => it.textContent === "Reset zoom").click();
        type(all("input")[0], "^(parse|grown)$");
        return { whole, zoomed, reset: shares(), found: texts(".status") };"#,
    );
    // `parse` takes 200 ms of 610, and then 100 of 582, where `grown` adds 20.
    let found = ["matches: 32.8% of all", "matches: 20.6% of all"];
    let expected = json!({"whole": [33, 16], "zoomed": [[100, 50], [0, 0]], "reset": [33, 16], "found": found});
    assert_eq!(answers, [expected.clone(), expected]);
}

#[test]
fn a_graph_ends_where_its_frames_become_too_thin_to_see() {
    let stacks = [("main;wide", 10_000), ("main;thin;thinner;deepest", 10)];
    let pages = pages(&made_up(&[("old", 1, &stacks, json!({}))]));
    let visits = [true, false].map(|scripts| pages.each_ref().map(|it| Visit { scripts, ..Visit::new(it, DESKTOP) }));
    let question = r#"const shown = () => all(".frame:not(.hidden)").map((it) => it.dataset.short).join(" ");
        const before = shown();
        all("input").forEach((input) => type(input, "thinner"));
        return [before, shown()];"#;
    let (cut, found) = ("all main thin wide", "all main thin thinner wide");
    let expected = [[cut, found], [cut, found], [cut, cut], [cut, cut]].map(|it| json!(it));
    assert_eq!(ask_each(visits.as_flattened(), question), expected);
}

#[test]
fn the_keyboard_reaches_every_frame_of_the_page() {
    let [page, _] = pages(&before_and_after());
    let answer = Visit::new(&page, PHONE).ask(
        r##"const panel = all(".panel")[0];
        panel.focus();
        const keys = ["ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "Enter", "ArrowUp", "Escape"];
        return keys.map((key) => {
            send(document.activeElement, "keydown", key);
            return `${texts("#frame")[0].split("\n")[0]} of ${all(".frame:not(.hidden)", panel).length}`;
        });"##,
    );
    assert_eq!(
        answer,
        json!(["all of 6", "main of 6", "moody of 6", "parse of 6", "parse of 3", "main of 3", "main of 6"])
    );
}

#[test]
fn a_frames_name_stays_text() {
    const NAME: &str = "f<a&b>]]></title></script><img src=x onerror=console.log(1)>\"";
    let pages = pages(&made_up(&[("<b>\"", 1, &[(NAME, 500)], json!({}))]));
    let visits = [true, false].map(|scripts| pages.each_ref().map(|it| Visit { scripts, ..Visit::new(it, DESKTOP) }));
    let question = r#"return [texts(".frame text")[1], all("script").length, all("img, b b").length];"#;
    assert_eq!(ask_each(visits.as_flattened(), question), vec![json!([NAME, 1, 0]); 4]);
}
