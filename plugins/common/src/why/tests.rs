use runner_sdk::Request;
use runner_sdk::serde_json::{Value, from_value, json};

use crate::drawn::draw_why;
use crate::names::width;
use crate::view::View;

/// Explanations as a terminal shows them. Each of `explanations` holds the keys that differ from a plain one.
fn drawn(cases: &[&str], variants: &[&str], explanations: &[Value], columns: usize) -> String {
    let whole = |keys: &Value| {
        let mut all = json!({"case": "a", "baseline": "old", "variant": "new", "metric": "wall-time", "delta": 0.041});
        all.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        all
    };
    let mut request = Request::default();
    request.analysis = from_value(json!({
        "cases": Value::from_iter(cases.iter().map(|case| json!({"case": case, "variants": variants}))),
        "explanations": Value::from_iter(explanations.iter().map(whole)),
    }))
    .unwrap();
    let all = super::all(&View::new(&request, false));
    all.iter().flat_map(|why| draw_why(why, false, columns).spans).map(|span| span.text).collect()
}

fn alone(explanation: Value) -> String {
    drawn(&["a"], &["old", "new"], &[explanation], 100)
}

fn journal() -> Value {
    json!({"waiting": 0.039, "unexplained": 0.0005, "causes": [
        {"kind": "wait", "function": "journal_append", "file": "/src/journal.c", "line": 41, "via": "fsync",
         "delta": 0.0386, "evidence": [{"what": "fsync calls", "before": 8, "after": 404}]},
        {"kind": "cpu", "function": "make_key", "file": "key.c", "line": 12, "via": "malloc",
         "delta": 0.0019, "evidence": [{"what": "allocations", "before": 2100, "after": 602_000}]},
    ]})
}

#[test]
fn causes_line_up_with_their_evidence() {
    let expected = "\
Why: 41 ms more, of which 39 ms is waiting.
  +38.6 ms  waiting  journal_append (journal.c:41) → fsync  8 → 404 fsync calls
   +1.9 ms  CPU      make_key (key.c:12) → malloc           2.1k → 602k allocations
";
    assert_eq!(alone(journal()), expected);
}

#[test]
fn evidence_that_does_not_fit_gets_a_line_of_its_own() {
    let text = drawn(&["a"], &["old", "new"], &[journal()], 60);
    assert!(text.lines().all(|line| width(line) <= 60), "{text}");
    assert_eq!(text.lines().nth(2), Some("                     8 → 404 fsync calls"));
}

#[test]
fn a_gain_can_hold_a_loss_and_a_remainder() {
    let close = [json!({"what": "page faults", "before": 1210, "after": 1240})];
    let causes = [
        json!({"function": "parse", "delta": -1.5}),
        json!({"function": "index", "file": "index.py", "delta": 0.25, "evidence": close}),
    ];
    let expected = "\
Why: 1.0 s less cpu-time.
  -1.50 s  CPU  parse
  +0.25 s  CPU  index (index.py)  1.21k → 1.24k page faults
  +0.25 s       unexplained
";
    assert_eq!(alone(json!({"metric": "cpu-time", "delta": -1.0, "causes": causes, "unexplained": 0.25})), expected);
}

#[test]
fn with_no_cause_it_says_how_much_is_waiting() {
    for (waiting, words) in [
        (None, ""),
        (Some(0.030), ", of which 30 ms is waiting and 11 ms is on a CPU"),
        (Some(-0.001), ", nearly all of it on a CPU"),
        (Some(0.042), ", nearly all of it waiting"),
        (Some(0.060), ": 60 ms more waiting, and 19 ms less on a CPU"),
        (Some(-0.020), ": 20 ms less waiting, and 61 ms more on a CPU"),
    ] {
        let text = alone(json!({"waiting": waiting, "unexplained": 0.041, "notes": ["stacks need `root`"]}));
        let ending = "No function was found that holds the change.\n  Note: stacks need root.\n";
        assert_eq!(text, format!("Why: 41 ms more{words}. {ending}"));
    }
}

#[test]
fn among_several_each_names_its_sides_and_losses_come_first() {
    let causes = [json!({"function": "f", "delta": 0.041})];
    let explanations = [json!({"delta": -0.002, "causes": causes}), json!({"case": "b c", "causes": causes})];
    let text = drawn(&["a", "b c"], &["old", "new"], &explanations, 100);
    let expected = ["Why: in 'b c', new takes 41 ms more than old.", "Why: in a, new takes 2.0 ms less than old."];
    assert_eq!(Vec::from_iter(text.lines().step_by(2)), expected);
    let text = drawn(&["a"], &["old", "new", "newer"], &explanations[..1], 100);
    assert!(text.starts_with("Why: new takes 2.0 ms less than old.\n"), "{text}");
}

#[test]
fn the_smallest_of_many_causes_share_a_row() {
    let causes = Value::from_iter((0..8).map(|at| json!({"function": format!("f{at}"), "delta": 0.005})));
    assert!(alone(json!({"causes": causes})).ends_with("f4\n  +15.00 ms       3 more causes\n"));
}
