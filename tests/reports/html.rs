//! The `html` report, in a browser. Its flame graphs are tested with the profiles.

use serde_json::{Value, json};

use super::browser::{DESKTOP, PHONE, Visit, ask_each};
use super::records::{self, Record};
use super::{all_records, report, saved, text};

fn page(record: &Record) -> String {
    text(record, "html", &[])
}

/// Three probes whose times are written in different units. Every call of `new` takes twice as long.
fn probed() -> Record {
    let mut record = Record::new("probed", 6);
    let probes = [("parse", 900e-9), ("write", 2e-3), ("read", 30e-6)];
    for (variant, factor) in [("old", 1.0), ("new", 2.0)] {
        record.measure("work", variant, &[("wall-time", factor, 0.01)]);
    }
    for (name, time) in probes {
        record.json["metrics"][format!("{name}.p50")] = json!({"unit": "s", "better": "lower"});
        for variant in record.case("work")["variants"].as_array_mut().unwrap() {
            variant["observers"][name] = json!({"kind": "uprobe", "place": name, "action": "latency"});
        }
        for sample in record.samples() {
            let time = if sample["variant"] == "old" { time } else { 2.0 * time };
            sample["metrics"][format!("{name}.p50")] = time.into();
            let bucket = |low: f64, count: u64| json!({"low": low, "high": 2.0 * low, "count": count});
            let buckets = [bucket(time, 30), bucket(8.0 * time, 10)];
            sample["histograms"][name] = json!({"unit": "s", "floor": 450e-9, "buckets": buckets});
        }
    }
    record
}

#[test]
fn every_page_loads_quietly_and_fits_its_window() {
    let records = all_records().into_iter().chain([probed(), records::extremes()]);
    let pages = Vec::from_iter(records.map(|record| page(&record)));
    let visits = Vec::from_iter(pages.iter().flat_map(|page| [PHONE, 1110].map(|width| Visit::new(page, width))));
    let question = r##"
        unfold();
        const { scrollWidth, clientWidth } = document.documentElement;
        return {
            overflow: scrollWidth - clientWidth,
            broken: /NaN|\binf\b/.test(document.querySelector("main").innerHTML),
            astray: all("a[href^='#']").map((it) => it.hash).filter((hash) => !document.querySelector(hash)),
            verdicts: texts(".sentence b"),
        };"##;
    for (at, answer) in ask_each(&visits, question).into_iter().enumerate() {
        assert_eq!(answer, json!({"overflow": 0, "broken": false, "astray": [], "verdicts": ["Verdict:"]}), "{at}");
    }
}

#[test]
fn its_figures_are_those_of_the_table_even_with_scripts_off() {
    let records =
        [records::gate(), records::go_run(), records::go_compare(), records::bench(&[("a", 1.0), ("b", 2.0)])];
    let pages = Vec::from_iter(records.iter().map(page));
    let visits = Vec::from_iter(pages.iter().map(|page| Visit { scripts: false, ..Visit::new(page, DESKTOP) }));
    let question = r#"
        all(".change i, .plot, .n").forEach((it) => it.remove());
        const rows = all(".changes tbody tr, .changes tfoot tr").filter((row) => texts(".change", row)[0]);
        return {
            rows: rows.map((row) => texts("th, td", row)),
            lines: [...texts(".sentence"), ...texts(".check span")],
            controls: all("button, input").filter((it) => it.checkVisibility()).length,
        };"#;
    let squeezed = |text: &str| text.replace(|it: char| it.is_whitespace() || "¹²³⁴".contains(it), "");
    for (record, answer) in records.iter().zip(ask_each(&visits, question)) {
        let table = squeezed(&text(record, "table", &["width=300"]));
        let rows: Vec<Vec<String>> = serde_json::from_value(answer["rows"].clone()).unwrap();
        assert!(rows.len() >= 5, "{answer}");
        // A lone case has its variants as rows in the terminal, so only a case's row reads the same throughout.
        let whole = rows.iter().filter(|row| row[0].contains('/') && record.json["inputs"].is_null());
        let lines = answer["lines"].as_array().unwrap().iter().map(|line| line.as_str().unwrap().to_owned());
        for text in whole.map(|row| row.concat()).chain(rows.concat()).chain(lines) {
            assert!(table.contains(&squeezed(&text)), "no {text:?} in {table}");
        }
        assert_eq!(answer["controls"], 0);
    }
}

#[test]
fn intervals_lie_where_their_figures_say() {
    let answer = Visit::new(&page(&records::gate()), DESKTOP).ask(
        r#"return all(".changes")[0].querySelectorAll("tbody tr").values().toArray().map((row) => {
            const [zero, limit, span] = [".zero", ".limit", ".span"].map((it) => all(it, row)[0].getBoundingClientRect());
            const side = span.right < zero.left ? "left" : span.left > zero.right ? "right" : "across";
            return [texts("i", row)[0], side, span.left > limit.right];
        });"#,
    );
    assert_eq!(answer, json!([["faster", "left", false], ["unclear", "across", false], ["slower", "right", true]]));
}

#[test]
fn an_interval_in_the_metrics_unit_is_not_drawn_as_any_change() {
    let mut record = Record::new("zeros", 8);
    for variant in ["old", "new"] {
        record.measure("c", variant, &[("wall-time", 0.1, 0.05), ("B/op", 0.0, 0.0)]);
    }
    record.samples().take(2).for_each(|sample| sample["metrics"]["B/op"] = 4096.into());
    let folder = saved(&record);
    folder.write("t.j2", "{{ changes[1].rows[0].interval }} {{ changes[1].rows[0].plot }}");
    folder.runner(&["report", "r", "--plugin", "html", "--template", "t.j2"]).exits(0).prints("[-2.000 KiB, 0 B] –");
}

#[test]
fn only_paired_changes_are_said_to_come_from_rounds() {
    let explains = |record| page(&record).contains("need not be the ratio of their medians");
    let mut sequential = records::gate();
    sequential.json["run"]["order"] = "sequential".into();
    assert_eq!([explains(records::gate()), explains(sequential)], [true, false]);
}

#[test]
fn samples_are_drawn_by_size_and_in_run_order() {
    // `rising` goes from 10 ms to 19, and `flat` stays at 12.
    let mut record = records::bench(&[("rising", 0.0), ("flat", 0.012)]);
    for sample in record.samples() {
        let rising = 0.010 + 0.001 * (sample["round"].as_u64().unwrap() / 2) as f64;
        sample["metrics"] = json!({"wall-time": if sample["variant"] == "rising" { rising } else { 0.012 }});
    }
    let answer = Visit::new(&page(&record), DESKTOP).ask(
        r#"const [spread, order] = all(".case figure");
        const middle = (it) => { const box = it.getBoundingClientRect(); return box.left + box.width / 2; };
        const tick = all(".axis text", spread).find((it) => it.textContent === "12 ms");
        const heights = all("polyline", order).map((line) => [...line.points].map((point) => point.y));
        return {
            dots: all(".dots", spread).map((it) => it.getAttribute("d").match(/M/g).length),
            atTick: [".dots", ".median"].map((it) => Math.abs(middle(all(it, spread)[1]) - middle(tick)) < 1),
            rises: heights[0].every((y, at) => at < 2 || y < heights[0][at - 2]),
            flat: [...new Set(heights[1])],
            caption: texts("figcaption", order)[0],
        };"#,
    );
    let caption = "wall-time in run order, from -31% to +45% around each median";
    assert_eq!(
        answer,
        json!({"dots": [20, 20], "atTick": [true, true], "rises": true, "flat": [24], "caption": caption})
    );
}

#[test]
fn tables_sort_by_value_whatever_the_unit() {
    let mut record = Record::new("sorting", 8);
    for (case, time, factor) in [("c10", 2e-3, 1.5), ("c9", 900e-6, 12.0), ("c11", 3.0, 0.5), ("c2", 40e-9, 1.0)] {
        record.measure(case, "old", &[("wall-time", time, 0.01)]);
        record.measure(case, "new", &[("wall-time", time * factor, 0.01)]);
    }
    record.measure("added", "new", &[("wall-time", 1.0, 0.01)]);
    let pages = [page(&record), page(&probed())];
    let answers = ask_each(
        &pages.each_ref().map(|page| Visit::new(page, PHONE)),
        r##"const table = all("#probes table")[0] ?? all(".changes")[0], buttons = all("thead button", table);
        return [1, 1, 1, 0, 3].filter((at) => buttons[at]).map((at) => {
            buttons[at].focus();
            document.activeElement.click();
            return `${buttons[at].parentElement.ariaSort}: ${texts("tbody bdi, .heading", table).join(" ")}`;
        });"##,
    );
    let cases = [
        "descending: c11 c10 c9 c2 added",
        "ascending: c2 c9 c10 c11 added",
        "null: c10 c9 c11 c2 added",
        "ascending: added c2 c9 c10 c11",
        "descending: c9 c10 c2 c11 added",
    ];
    let probes = [
        "descending: write read parse",
        "ascending: parse read write",
        "null: parse write read",
        "ascending: parse read write",
    ];
    assert_eq!(answers, [json!(cases), json!(probes)]);
}

#[test]
fn a_histogram_shows_its_floor_and_its_shares() {
    let answer = Visit::new(&page(&probed()), DESKTOP).ask(
        r#"const [parse, write] = all(".histogram"), box = (it) => all(it, parse)[0].getBoundingClientRect();
        const tops = [...all(".bars", parse)[0].getAttribute("d").matchAll(/V(\d+)H/g)].map((it) => 64 - it[1]);
        return {
            captions: [parse, write].map((it) => texts(".aside", it)[0]),
            floors: [parse, write].map((it) => all(".floor", it).length),
            isLeft: box(".floor").right < box(".bars").left,
            tops,
            shares: texts("td:nth-child(2)", parse).filter(Boolean),
        };"#,
    );
    let expected = json!({
        "captions": ["n=240 · floor 450 ns", "n=240 · floor 450 ns, left of the axis"],
        "floors": [2, 0], "isLeft": true, "tops": [60, 20], "shares": ["75.0%", "25.0%"],
    });
    assert_eq!(answer, expected);
}

#[test]
fn histograms_share_a_scale_and_mark_their_peaks() {
    let mut record = probed();
    for sample in record.samples().filter(|sample| sample["variant"] == "new") {
        sample["histograms"]["parse"]["buckets"][1]["count"] = 30.into();
    }
    let answer = Visit::new(&page(&record), DESKTOP).ask(
        r#"const [parse] = all(".histogram"), [bars, mark] = [".bars", ".peak text"].map((it) => all(it, parse)[0].getBoundingClientRect());
        const tops = (bars) => [...bars.getAttribute("d").matchAll(/V(\d+)H/g)].map((it) => 64 - it[1]);
        return [all(".bars", parse).map(tops), texts(".peak", parse)[0], mark.left > bars.left && mark.right < bars.left + bars.width / 4];"#,
    );
    assert_eq!(answer, json!([[[60, 20], [40, 40]], "1.35 µs", true]));
}

#[test]
fn on_a_phone_each_figure_of_a_probe_has_its_heading() {
    let page = page(&probed());
    let question = r##"return window.getComputedStyle(all("#probes td:not(:empty)")[0], "::before").content;"##;
    assert_eq!(ask_each(&[PHONE, DESKTOP].map(|width| Visit::new(&page, width)), question), ["\"p50\"", "none"]);
}

#[test]
fn the_worst_rows_can_be_sorted_to_the_top_and_isolated() {
    let mut record = Record::new("many", 8);
    for size in 0..40 {
        let case = format!("sort/size={size}/order=random");
        record.measure(&case, "old", &[("wall-time", 1.0, 0.01)]);
        record.measure(&case, "new", &[("wall-time", if size % 20 == 7 { 1.5 } else { 0.9 }, 0.01)]);
    }
    let answer = Visit::new(&page(&record), DESKTOP).ask(
        r##"const [box] = all("#changes .scroll"), shown = () => texts(".changes tbody tr:not([hidden]) bdi");
        box.scrollTop = 500;
        const scrolls = [box.scrollTop];
        all("th.change button")[0].click();
        scrolls.push(box.scrollTop);
        document.getElementById("regressions").click();
        const worse = shown().sort();
        type(document.getElementById("filter"), " random  =27");
        return [scrolls, worse, shown(), texts(".tools span")[0]];"##,
    );
    let [first, second] = [27, 7].map(|size| format!("sort/size={size}/order=random"));
    assert_eq!(answer, json!([[500, 0], [first, second], [first], "1 of 40 cases"]));
}

#[test]
fn the_verdict_follows_the_key_to_its_numbers_and_says_that_there_is_no_warning() {
    let (mut record, names) = (Record::new("long", 8), [1, 9].map(|it| format!("gzip -{it} {}", "long/".repeat(9))));
    record.measure("long", &names[0], &[("wall-time", 1.0, 0.01)]);
    record.measure("long", &names[1], &[("wall-time", 1.5, 0.01)]);
    let answer =
        Visit::new(&page(&record), DESKTOP).ask(r##"return texts("#verdict p").map((it) => it.slice(0, 12));"##);
    let starts =
        Vec::from_iter(answer.as_array().unwrap().iter().filter(|it| !it.as_str().unwrap().starts_with("Hint")));
    assert_eq!(starts, ["[1] gzip -1 ", "[2] gzip -9 ", "Verdict: [2]", "No warnings."]);
}

#[test]
fn names_stay_text() {
    const NAME: &str = "</script></style></title><img src=x onerror=console.log(1)>\"'&amp;{{ 7 }}\u{202e}\0שם|,";
    let mut record = Record::new(NAME, 6);
    for (variant, time) in [("old", 1.0), (NAME, 2.0)] {
        for case in [NAME, &"long".repeat(100)] {
            record.measure(case, variant, &[("wall-time", time, 0.01), (NAME, time, 0.01)]);
        }
    }
    let probe = json!({"kind": NAME, "place": NAME, "action": "latency"});
    record.case(NAME)["variants"][1] =
        json!({"name": NAME, "command": NAME, "observers": {NAME: probe}, "services": {NAME: {"command": NAME}}});
    for sample in record.samples() {
        sample["metrics"][format!("{NAME}.calls")] = 1.into();
        sample["missing"]["cycles"] = NAME.into();
        sample["histograms"][NAME] = json!({"unit": NAME, "buckets": [{"low": 1, "high": 2, "count": 1}]});
    }
    record.json["metrics"][NAME] = json!({"unit": NAME});
    record.json["host"]["cpu"] = NAME.into();
    record.json["scenario"] =
        json!({"name": NAME, "description": NAME, "params": {NAME: NAME}, "checks": [{"max-regression": 0.05}]});
    record.json["warnings"] = json!([{"kind": NAME, "message": NAME, "advice": NAME}]);
    let artifact = |path| json!({"case": NAME, "variant": NAME, "name": NAME, "type": "log", "path": path});
    let paths = ["javascript:alert(1)", "//example.com/a", "../a", "artifacts/a%2Fb/c #?"];
    record.json["artifacts"] = Value::from_iter(paths.map(artifact));

    let answer = Visit::new(&page(&record), PHONE).ask(
        r#"unfold();
        const { scrollWidth, clientWidth } = document.documentElement;
        return {
            title: texts("h1")[0],
            elements: ["script", "style", "img", "[onerror]"].map((it) => all(it).length),
            links: all("main a").map((it) => it.getAttribute("href")),
            steers: /[\u202e\0]/.test(document.documentElement.outerHTML),
            overflow: scrollWidth - clientWidth,
        };"#,
    );
    let expected = json!({
        "title": NAME.replace('\u{202e}', "\u{fffd}").replace('\0', "␀"),
        "elements": [1, 1, 0, 0],
        "links": ["./javascript%3Aalert%281%29", "./artifacts/a%252Fb/c%20%23%3F"],
        "steers": false, "overflow": 0,
    });
    assert_eq!(answer, expected);
}

#[test]
fn both_themes_have_enough_contrast() {
    let answer = Visit::new(&page(&records::gate()), DESKTOP).ask(
        r#"const light = (color) => {
            const [r, g, b] = color.match(/\d+/g).map((it) => ((it / 255 + 0.055) / 1.055) ** 2.4);
            return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
        };
        const style = (it) => window.getComputedStyle(it);
        return [1, 2].map(() => {
            document.getElementById("theme").click();
            const ground = light(style(document.getElementById("verdict")).backgroundColor);
            const inks = all("td, p, a, b, bdi, small").map((it) => light(style(it).color) / ground);
            return [ground < 0.5, inks.every((ratio) => Math.max(ratio, 1 / ratio) >= 4.5)];
        }).sort();"#,
    );
    assert_eq!(answer, json!([[false, true], [true, true]]));
}

#[test]
fn it_says_what_is_amiss() {
    let shows = |record: Record, texts: &[&str]| {
        let page = page(&record);
        texts.iter().for_each(|text| assert!(page.contains(text), "no {text:?} in {page}"));
    };
    shows(records::gate(), &["✕ fail", "cycles cannot be counted", "cycles (this host has no hardware"]);
    shows(records::gaps(), &["The run was interrupted", "the counter never ran", "multiplexed"]);
    shows(records::empty(), &["The run failed (", "exited with code 1", "nothing was measured"]);
    let mut moved = records::against_baseline();
    moved.json["baseline"]["host"]["kernel"] = "6.1.0".into();
    shows(
        moved,
        &["kernel ≠</th><td>6.12.0</td><td>6.1.0</td>", "<bdi>fast@baseline</bdi> <small class=\"aside\">n=20"],
    );
}

#[test]
fn options_choose_the_metrics_and_the_title() {
    let page = text(&records::gate(), "html", &["metrics=max-rss", "title=Nightly"]);
    assert!(page.contains("<h1>Nightly</h1>") && page.contains("<h3>max-rss</h3>") && !page.contains("user-time"));
    report(&records::gate(), "html", &["metrics=rss"]).exits(3).says("the record has no metric `rss`");
    report(&records::gate(), "html", &["width=80"]).exits(2).says("there is no option `width`");
}

#[test]
fn a_large_record_gives_a_page_of_a_few_megabytes_that_can_be_filtered() {
    let mut record = Record::new("large", 170);
    for case in 0..300 {
        for variant in ["old", "new"] {
            record.measure(&format!("case{case}"), variant, &[("wall-time", 0.1, 0.05), ("max-rss", 1e7, 0.05)]);
        }
    }
    // The limit of time is not what is tested.
    let page = saved(&record).runner(&["report", "r", "--plugin", "html", "--plugin-timeout", "5m"]).exits(0).stdout;
    assert!(page.len() < 3 << 20, "{}", page.len());
    let answer = Visit::new(&page, DESKTOP).ask(
        r##"type(document.getElementById("filter"), "CASE29");
        const shown = (selector) => all(selector).filter((it) => it.checkVisibility()).length;
        return [shown(".changes tbody tr"), shown(".case"), texts(".tools span")[0], texts("#samples > .note")[1]];"##,
    );
    let note = "Left out to keep this file small: 300 more charts; the option metrics chooses others.";
    assert_eq!(answer, json!([11, 11, "11 of 300 cases", note]));
}
