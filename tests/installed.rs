//! What someone has who installed the binary and has no checkout: examples, help, completions and the man page.

use std::process::Command;

use crate::support::{Folder, Outcome, repo};

/// The first word of each line under `Commands:` in the help.
fn commands() -> Vec<String> {
    let help = Folder::new().runner(&["--help"]).exits(0).prints("Exit codes:").stdout;
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<String> = names.filter(|name| !["", "help"].contains(name)).map(str::to_owned).collect();
    assert!(names.len() > 10, "{help}");
    names
}

#[test]
fn every_command_has_examples_in_its_help_a_part_of_the_man_page_and_a_part_of_the_reference() {
    let folder = Folder::new();
    let page = folder.runner(&["man"]).exits(0).prints(".TH RUNNER 1").prints("\\-\\-max\\-regression").stdout;
    let docs = std::fs::read_to_string(repo("docs/reference/commands.md")).unwrap();
    for name in commands() {
        folder.runner(&[&name, "--help"]).exits(0).prints("Examples:").prints(&format!("\n  runner {name}"));
        assert!(page.contains(&format!(".SH \"RUNNER {}", name.to_uppercase())), "the man page lacks {name}");
        assert!(docs.contains(&format!("\n## {name}")), "the reference lacks {name}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let folder = Folder::new();
    folder.write("completions", folder.runner(&["completions", "bash"]).exits(0).stdout);
    for (words, expected) in [("runner sy", "symbolize\n"), ("runner run --base", "--baseline\n")] {
        let script = format!(
            "source completions; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _runner runner ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        let completed = Outcome::of(Command::new("bash").args(["-c", &script]).current_dir(folder.path("")));
        assert_eq!(completed.exits(0).stdout, expected);
    }
    folder.runner(&["completions", "zsh"]).exits(0).prints("#compdef runner");
    folder.runner(&["completions", "csh"]).exits(2).says("fish");
}

#[test]
fn an_example_is_listed_printed_and_written_with_what_it_needs() {
    let folder = Folder::new();
    folder.runner(&["example"]).exits(0).prints("What does a uprobe cost?");
    folder.runner(&["example", "uprob"]).exits(2).says("did you mean `uprobe`?");

    let printed = folder.runner(&["example", "uprobe"]).exits(0);
    assert!(printed.stderr.is_empty() && !printed.stdout.contains("../schemas"), "{printed:?}");
    folder.write("u.yaml", printed.stdout).runner(&["validate", "u.yaml"]).exits(0);
    folder.runner(&["example", "compare"]).exits(0).says("--out DIR");

    for name in ["compare", "ci-gate"] {
        folder.runner(&["example", name, "--out", "demo"]).exits(0).says(&format!("runner run demo/{name}.yaml"));
    }
    assert_eq!(folder.path("demo/subjects").read_dir().unwrap().count(), 1);
    assert_eq!(folder.json("demo/scenario.schema.json")["title"], "Scenario");
}

#[test]
fn an_example_is_not_written_over_changes() {
    let folder = Folder::new();
    folder.write("demo/subjects/sieve.c", "mine");
    folder.runner(&["example", "compare", "--out", "demo"]).exits(2).says("sieve.c is there already");
    assert_eq!(folder.read("demo/subjects/sieve.c"), "mine");
    assert!(!folder.path("demo/compare.yaml").exists());
}
