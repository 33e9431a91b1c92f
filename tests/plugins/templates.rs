//! Templates with no plugin, their filters and their limits.

use crate::reports::{records, saved};
use crate::support::Outcome;

fn render(name: &str, template: &str, flags: &[&str]) -> Outcome {
    let folder = saved(&records::gate());
    folder.write(name, template);
    folder.runner(&[&["report", "r", "--template", name], flags].concat())
}

#[test]
fn a_template_alone_is_given_the_request() {
    let template = "{{ options.title }}, {{ record.samples | length }} samples
{% for c in analysis.comparisons if c.metric == 'wall-time' and c.significant %}
  {{ c.case }} {{ c.change | change(0) }} {{ c.delta_low == c['delta-low'] }}
{% endfor %}
";
    let text = render("t.j2", template, &["--option", "title=Hello"]).exits(0).stdout;
    assert_eq!(text, "Hello, 72 samples\n  compress/level=1 -18% true\n  compress/level=9 +15% true\n");
}

#[test]
fn values_and_filters_print_as_documented() {
    let examples = [
        ("2.0", "2"),
        ("none", "–"),
        ("1e308 * 10", "–"),
        ("terminal.color", "false"),
        ("0.0123 | duration", "12.30 ms"),
        ("none | duration", "–"),
        ("1536 | bytes", "1.500 KiB"),
        ("12346 | quantity('1/s')", "12.35k/s"),
        ("0.172 | change", "+17.20%"),
        ("0.172 | change(decimals=1)", "+17.2%"),
        ("0.05 | percent", "5.0%"),
        ("0.05 | percent(decimals=0)", "5%"),
        ("'one two three' | wrap(8, indent=1)", "one two\n three"),
        ("3.14159 | digits(3)", "3.14"),
        ("'表a' | width", "3"),
        ("'表' | ljust(4) ~ 7 | rjust(3) ~ 'c' | center(3)", "表    7 c "),
        ("' a  ' | rstrip", " a"),
        ("'one two three' | wrap(8, 2)", "one two\n  three"),
        ("'abcdefgh' | wrap(5)", "abcde\nfgh"),
        ("'a' | style('red', 'bold')", "a"),
        ("'a|*b* <c> @d e@f' | markdown", "a\\|\\*b\\* &lt;c&gt; `@d` e@f"),
        ("['a,b', '=1', -1.5, none] | csv", "\"a,b\",'=1,-1.5,"),
    ];
    for (expression, expected) in examples {
        assert_eq!(render("t.j2", &format!("{{{{ {expression} }}}}"), &[]).exits(0).stdout, expected, "{expression}");
    }
}

#[test]
fn only_markup_is_escaped() {
    let template = "{{ options.name }}";
    for (name, expected) in
        [("t.html", "&lt;a&gt;"), ("t.svg.j2", "&lt;a&gt;"), ("t.XML", "&lt;a&gt;"), ("t.json", "<a>"), ("html", "<a>")]
    {
        assert_eq!(render(name, template, &["--option", "name=<a>"]).exits(0).stdout, expected, "{name}");
    }
    let folder = saved(&records::gate());
    folder.write("t.j2", template);
    folder.runner(&["report", "r", "--template", "t.j2", "--option", "name=<a>", "--output", "o.html"]).exits(0);
    assert_eq!(folder.read("o.html"), "&lt;a&gt;");
}

#[test]
fn text_from_a_record_cannot_steer_the_terminal() {
    let folder = saved(&records::odd_names());
    folder.write("t.j2", "{{ record.scenario.name }}");
    assert_eq!(folder.runner(&["report", "r", "--template", "t.j2"]).exits(0).stdout, "␛]0;title␇<b>odd</b>");
}

#[test]
fn mistakes_are_shown_with_their_line() {
    render("t.j2", "fine\n{% for %}\n", &[]).exits(2).says("syntax error").says("t.j2:2:8");
    render("t.j2", "\n\n{{ recrod.host }}", &[]).exits(3).says("undefined").says("t.j2:3:").says("`record`");
    render("t.j2", "{{ 'a' | duration }}", &[]).exits(3).says("expected a number");
    render("t.j2", "{{ 'a' | style('pink') }}", &[]).exits(3).says("the styles are");
    saved(&records::gate())
        .runner(&["report", "r", "--template", "nowhere.j2"])
        .exits(2)
        .says("cannot read nowhere.j2");
}

#[test]
fn an_undefined_name_is_named_with_what_is_there() {
    for (expression, message, help) in [
        ("analysis.summaries[0].mediam | duration", "`mediam` is undefined", "did you mean `median`?"),
        ("analysis.comparisons[0].size", "`size` is undefined", "`delta_low`, "),
        ("rows", "`rows` is undefined", "choose from `version`, "),
        ("record.samples[0].metrics.wall-time", "is undefined", "`.wall_time`"),
        ("analysis.comparisons[0].delta-low | duration", "`low` is undefined", "`-` subtracts"),
        ("record.metrics.items()", "no method", "`x | items`"),
    ] {
        render("t.j2", &format!("{{{{ {expression} }}}}"), &[]).exits(3).says(message).says(help);
    }
    let outcome = render("t.j2", "{{ options.title | default(1) }}\n{{ record.cases[99].name }}", &[]).exits(3);
    assert!(!outcome.says("undefined").stderr.contains("title"));
}

#[test]
fn a_template_reads_no_file() {
    let outcome = render("t.j2", "{% include 'r/record.json' %}", &[]).exits(3).says("not found");
    assert_eq!(outcome.stdout, "");
}

#[test]
fn a_template_that_never_ends_or_grows_without_bound_is_stopped() {
    let forever = |body: &str| {
        let head = "{% set ns = namespace(x='x') %}{% for a in range(10000) %}{% for b in range(10000) %}";
        format!("{head}{body}{{% endfor %}}{{% endfor %}}")
    };
    for template in [
        forever(""),
        forever("{% set ns.x = ns.x ~ ns.x %}"),
        forever("{% set ns.x = [[[[ns.x]]]] %}"),
        "{{ 'x' | ljust(1000000000000) }}".to_owned(),
        "{{ ('x\n' * 100000) | wrap(2000000, 1000000) }}".to_owned(),
    ] {
        render("t.j2", &template, &["--plugin-memory", "64MiB"])
            .exits(3)
            .says("ran past its limit of steps and memory");
    }
    render("t.j2", &forever("{{ 'x' * 1000000 }}"), &[]).exits(3).says("ran past its output limit of 256 MiB");
    render("t.j2", "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", &[]).exits(3).says("recursion limit");
}

#[test]
fn work_that_fuel_does_not_see_is_stopped_too() {
    let nest = |depth: u32| {
        format!(
            "{{% set ns = namespace(x=0) %}}{{% for _ in range({depth}) %}}{{% set ns.x = [[[[[ns.x]]]]] %}}{{% endfor %}}"
        )
    };
    render("t.j2", &(nest(100_000) + "{{ ns.x }}"), &[]).exits(3).says("ran past its limit of steps and memory");
    render("t.j2", &(nest(800) + "{{ ns.x | pprint }}"), &["--plugin-timeout", "500ms"])
        .exits(3)
        .says("time limit of 500ms");
}
