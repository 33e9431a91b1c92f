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
fn the_keyboard_reaches_every_frame_and_down_goes_to_the_widest_callee() {
    let pages = pages(&before_and_after());
    let answers = ask_each(
        &pages.each_ref().map(|page| Visit::new(page, PHONE)),
        r##"const panel = all(".panel")[0];
        panel.focus();
        const keys = ["ArrowDown", "ArrowDown", "ArrowDown", "ArrowLeft", "Enter", "ArrowUp", "Escape"];
        return keys.map((key) => {
            send(document.activeElement, "keydown", key);
            return `${texts("#frame, #tip .name")[0].split("\n")[0]} of ${all(".frame:not(.hidden)", panel).length}`;
        });"##,
    );
    let expected =
        json!(["all of 6", "main of 6", "steady of 6", "slight of 6", "slight of 3", "main of 3", "main of 6"]);
    assert_eq!(answers, [expected.clone(), expected]);
}

#[test]
fn the_picture_fits_a_phone_with_one_variant_under_the_other() {
    let [_, picture] = pages(&before_and_after());
    let answer = Visit::new(&picture, PHONE).ask(
        r#"const boxes = (selector) => all(selector).map((it) => it.getBoundingClientRect());
        const [old, changed] = boxes('.frame[data-short="main"] rect');
        return {
            beyond: boxes("text, .frame rect, input, button").filter((it) => it.right > window.innerWidth).length,
            isUnder: changed.top > old.bottom && changed.left === old.left,
            isWide: old.width > 300,
        };"#,
    );
    assert_eq!(answer, json!({"beyond": 0, "isUnder": true, "isWide": true}));
}

#[test]
fn a_name_is_found_as_it_stands_and_brought_into_sight() {
    let deep = format!("main;{}[unknown]", String::from_iter((0..80).map(|depth| format!("down{depth};"))));
    let pages = pages(&made_up(&[("old", 1, &[("main;work", 750), (&deep, 250)], json!({}))]));
    let answers = ask_each(
        &pages.each_ref().map(|page| Visit::new(page, DESKTOP)),
        r#"const find = (text) => (type(all("input")[0], text), texts(".status")[0]);
        const found = ["[kernel]", "wo.k", "wo.*k", "[unknown]"].map(find), { top, bottom } = all(".match")[0].getBoundingClientRect();
        return [found, top >= 0 && bottom <= window.innerHeight, texts("th.found")];"#,
    );
    let found = ["no match", "no match", "matches: 75.0% of all", "matches: 25.0% of all"];
    assert_eq!(answers, [json!([found, true, ["[unknown]"]]), json!([found, true, []])]);
}

#[test]
fn the_smaller_variant_can_fill_the_width() {
    let pages = pages(&made_up(&[("old", 1, &[("main", 1000)], json!({})), ("new", 1, &[("main", 100)], json!({}))]));
    let answers = ask_each(
        &pages.each_ref().map(|page| Visit::new(page, DESKTOP)),
        r#"const widths = () => all('.frame[data-short="main"] rect').map((it) => it.getBoundingClientRect().width);
        const ratio = () => Math.round(widths()[0] / widths()[1]), before = ratio();
        all("button").find((it) => it.textContent === "Fill width").click();
        return [before, ratio()];"#,
    );
    assert_eq!(answers, [json!([10, 1]), json!([10, 1])]);
}

#[test]
fn a_services_profile_says_whose_it_is_and_the_page_tells_own_from_inclusive_time() {
    let folder = before_and_after();
    let mut record = folder.record();
    record["artifacts"].as_array_mut().unwrap().iter_mut().for_each(|it| it["target"] = json!("db"));
    let [page, _] = pages(folder.write("out/record.json", record.to_string()));
    let answer = Visit::new(&page, DESKTOP)
        .ask(r##"return ["#profiles h3", "#profiles th", "#profiles > .note"].map((it) => texts(it)[0]).join("|");"##);
    let expected = "CPU time of the service db per execution|hot: own CPU time of the service db in w|A function's own";
    assert!(answer.as_str().unwrap().contains(expected), "{answer}");
}

#[test]
fn a_frames_name_stays_text() {
    const NAME: &str = "f<a&b>]]></title></script><img src=x onerror=console.log(1)>\"";
    let pages = pages(&made_up(&[("<b>\"", 1, &[(NAME, 500)], json!({}))]));
    let visits = [true, false].map(|scripts| pages.each_ref().map(|it| Visit { scripts, ..Visit::new(it, DESKTOP) }));
    let question = r#"return [texts(".frame text")[1], all("script").length, all("img, b b").length];"#;
    assert_eq!(ask_each(visits.as_flattened(), question), vec![json!([NAME, 1, 0]); 4]);
}
